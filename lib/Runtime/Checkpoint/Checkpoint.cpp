//===- Checkpoint.cpp - A model's weights, in one file or shards ----------===//

#include "moe/Runtime/Checkpoint/Checkpoint.h"

#include "moe/Support/Choices.h"
#include "moe/Support/Files.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace mlir::moe;

/// Follows no link: in the Hugging Face cache, each file is a link to a blob
/// that has other neighbours.
static StringRef getFolder(StringRef path) {
  StringRef folder = sys::path::parent_path(path);
  return folder.empty() ? "." : folder;
}

Expected<Checkpoint> Checkpoint::open(StringRef model) {
  Checkpoint checkpoint;
  auto add = [&] {
    if (sys::fs::is_directory(model)) {
      checkpoint.config = joinPath(model, "config.json");
      return checkpoint.addFolder(model);
    }
    if (model.ends_with("index.json"))
      return checkpoint.addIndex(model);
    if (model.ends_with(".json") && sys::fs::exists(model)) {
      checkpoint.config = model;
      return checkpoint.addFolder(getFolder(model));
    }
    return checkpoint.addFile(model);
  };
  if (Error error = add())
    return error;
  return checkpoint;
}

Error Checkpoint::addFolder(StringRef folder) {
  // This is the order in which transformers looks.
  std::string single = joinPath(folder, "model.safetensors");
  if (sys::fs::exists(single))
    return addFile(single);
  if (std::string index = single + ".index.json"; sys::fs::exists(index))
    return addIndex(index);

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

Error Checkpoint::addIndex(StringRef path) {
  origin = path;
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
    locations[name].push_back(joinPath(getFolder(path), *shard));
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
  if (fetch)
    fetch(path);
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

/// Returns the model's type, and then its text model's. The weights need no
/// config, so one that cannot be read gives none.
static SmallVector<std::string, 2> readModelTypes(StringRef path) {
  json::Object config =
      expectedToOptional(readJsonObject(path)).value_or(json::Object());
  SmallVector<std::string, 2> types;
  for (const json::Object *object : {&config, config.getObject("text_config")})
    if (auto type = object ? object->getString("model_type") : std::nullopt)
      types.emplace_back(*type);
  return types;
}

Error Checkpoint::checkModel(const Manifest &manifest, int64_t layer) const {
  ArrayRef<std::string> wanted = manifest.modelTypes;
  if (SmallVector<std::string, 2> types = readModelTypes(config);
      !types.empty() && !wanted.empty() && none_of(types, [&](StringRef type) {
        return is_contained(wanted, type);
      }))
    return makeFileError(
        config, "'model_type' is {0}, but the layer was compiled for {1}",
        types.front(), join(wanted, " or "));
  for (StringRef pattern : manifest.foreignTensors)
    for (StringRef name :
         expandChoices(substitute(pattern, kLayerField, layer)))
      if (contains(name) && !used.contains(name))
        return makeFileError(
            origin,
            "holds '{0}', but the layer was compiled for a model "
            "that has no such part",
            name);
  return Error::success();
}
