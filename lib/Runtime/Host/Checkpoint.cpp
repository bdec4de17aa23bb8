//===- Checkpoint.cpp - A model's weights, in one file or shards ----------===//

#include "moe/Runtime/Host/Checkpoint.h"

#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace mlir::moe;

Expected<Checkpoint> Checkpoint::open(StringRef model, Fetch fetch) {
  Checkpoint checkpoint;
  checkpoint.fetch = std::move(fetch);
  StringRef folder = sys::fs::is_directory(model) ? model : getFolder(model);
  checkpoint.config = joinPath(folder, "config.json");
  auto add = [&] {
    if (folder == model)
      return checkpoint.addFolder(folder);
    if (model.ends_with("index.json"))
      return checkpoint.addIndex(model, folder);
    if (!model.ends_with(".json") || !sys::fs::exists(model))
      return checkpoint.addFile(model);
    checkpoint.config = model;
    return checkpoint.addFolder(folder);
  };
  if (Error error = add())
    return error;
  return checkpoint;
}

bool Checkpoint::fetchIfAny(StringRef path) const {
  if (fetch)
    fetch(path);
  return sys::fs::exists(path);
}

/// Returns the file that a config names for its weights, or an empty string.
static Expected<std::string> readWeightsName(StringRef path) {
  constexpr StringLiteral kKey = "transformers_weights";
  if (!sys::fs::exists(path))
    return "";
  Expected<json::Object> config = readJsonObject(path);
  if (!config)
    return config.takeError();
  const json::Value *value = config->get(kKey);
  if (!value || value->getAsNull())
    return "";
  SmallString<128> name(value->getAsString().value_or(""));
  sys::path::remove_dots(name, /*remove_dot_dot=*/true);
  if ((!name.ends_with(".safetensors") &&
       !name.ends_with(".safetensors.index.json")) ||
      name.starts_with("/") || name.starts_with("../"))
    return makeFileError(path,
                         "'{0}' is {1}, but must name a safetensors file or "
                         "its index, within the model's folder",
                         kKey, abbreviate(*value));
  return std::string(name);
}

Error Checkpoint::addFolder(StringRef folder) {
  // This is the order in which transformers looks.
  Expected<std::string> name = readWeightsName(config);
  if (!name)
    return name.takeError();
  if (std::string path = joinPath(folder, *name); !name->empty())
    return StringRef(path).ends_with(".json") ? addIndex(path, folder)
                                              : addFile(path);
  std::string single = joinPath(folder, "model.safetensors");
  std::string index = single + ".index.json";
  // With an index, only the layer's shards need fetching.
  if (!sys::fs::exists(single) && fetchIfAny(index))
    return addIndex(index, folder);
  if (fetchIfAny(single))
    return addFile(single);

  // Someone may have fetched a layer's shards without their index.
  std::vector<std::string> paths;
  std::error_code code;
  for (sys::fs::directory_iterator entry(folder, code), end;
       !code && entry != end; entry.increment(code))
    if (StringRef name = sys::path::filename(entry->path());
        name.starts_with("model") && name.ends_with(".safetensors"))
      paths.push_back(entry->path());
  if (code)
    return makeFileError(folder, "cannot read: {0}", code.message());
  if (paths.empty())
    return makeFileError(folder, "holds no model.safetensors, no "
                                 "model.safetensors.index.json and no shards");
  llvm::sort(paths);
  for (StringRef path : paths)
    if (Error error = addFile(path))
      return error;
  origin = folder;
  return Error::success();
}

Error Checkpoint::addIndex(StringRef path, StringRef folder) {
  origin = path;
  fetchIfAny(path);
  Expected<json::Object> index = readJsonObject(path);
  if (!index)
    return index.takeError();
  const json::Object *map = index->getObject("weight_map");
  if (!map)
    return makeFileError(path, "has no 'weight_map' object");
  for (const auto &[name, value] : *map) {
    std::optional<StringRef> shard = value.getAsString();
    if (!shard)
      return makeFileError(path, "the shard of '{0}' is {1}, not a file's name",
                           StringRef(name), abbreviate(value));
    locations[name].push_back(joinPath(folder, *shard));
  }
  return Error::success();
}

Error Checkpoint::addFile(StringRef path) {
  origin = path;
  Expected<const SafetensorsFile &> file = getFile(path);
  if (!file)
    return file.takeError();
  for (StringRef name : file->getNames())
    locations[name].emplace_back(path);
  return Error::success();
}

Expected<const SafetensorsFile &> Checkpoint::getFile(StringRef path) {
  if (auto found = files.find(path); found != files.end())
    return found->second;
  fetchIfAny(path);
  Expected<SafetensorsFile> file = SafetensorsFile::open(path);
  if (!file)
    return file.takeError();
  return files.try_emplace(path, std::move(*file)).first->second;
}

Expected<const SafetensorsFile &> Checkpoint::findFile(StringRef name,
                                                       StringRef weight) {
  used.insert(name);
  auto found = locations.find(name);
  if (found == locations.end())
    return makeFileError(
        origin, "has no tensor '{0}', which weight '{1}' needs", name, weight);
  ArrayRef<std::string> paths = found->second;
  if (paths.size() > 1)
    return makeFileError(origin, "tensor '{0}' is in both {1} and {2}", name,
                         paths[0], paths[1]);
  Expected<const SafetensorsFile &> file = getFile(paths.front());
  if (!file)
    return createStringError(toString(file.takeError()) + " (" + origin +
                             " lists it for '" + name + "')");
  return file;
}

std::vector<std::string> Checkpoint::getPaths() const {
  StringSet<> paths = {origin, config};
  for (const auto &entry : locations)
    paths.insert_range(entry.second);
  return {paths.keys().begin(), paths.keys().end()};
}
