//===- SpecReader.h - Reads a config by its family's entry ------*- C++ -*-===//

#ifndef MOE_LIB_MODEL_SPECREADER_H
#define MOE_LIB_MODEL_SPECREADER_H

#include "Families.h"
#include "moe/Model/LayerSpec.h"

namespace mlir::moe {

/// Reads one layer of a text model.
class SpecReader {
public:
  SpecReader(Config &config, const Family &family, StringRef root,
             LayerSpec &spec)
      : config(config), family(family), names(family.tensors), root(root),
        prefix((root + names.block).str()), spec(spec) {}

  void read(std::optional<int64_t> requestedLayer);
  void refuseOtherOptions();

private:
  void readRouter(bool hasIdTable);
  std::optional<GroupSpec> readGroups();
  void readNormalization();
  void readActivation();
  std::optional<float> readLimit(StringRef name, const Setting<float> &setting);
  void readExperts();
  void readNorms();
  int64_t readSharedSize(int64_t intermediateSize);
  ProjectionPair describeExpert(ArrayRef<ExpertNames> layouts, int64_t width,
                                int64_t intermediateSize) const;

  /// Records a trait that `setting` decides.
  template <typename T>
  void note(StringRef name, const Setting<T> &setting,
            const llvm::json::Value &value) {
    std::optional<StringRef> text = value.getAsString();
    spec.identity.traits.push_back(
        {name, text ? text->str() : abbreviate(value), config.getKey(setting)});
  }

  /// Gives the whole name of a tensor that the family has.
  std::string qualify(StringRef name) const {
    return name.empty() ? "" : prefix + name.str();
  }

  Config &config;
  const Family &family;
  const TensorNames &names;
  StringRef root;
  std::string prefix;
  LayerSpec &spec;
};

} // namespace mlir::moe

#endif // MOE_LIB_MODEL_SPECREADER_H
