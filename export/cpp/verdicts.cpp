// Prints a verdict for each raw frame on stdin, with a graph from `edgeood export --input uint8 --frame H W`.

#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

// A detector has no logits, or has some of its own that are not [batch, classes].
bool has_class_logits(const Ort::Session& session) {
  Ort::AllocatorWithDefaultOptions allocator;
  return std::string(session.GetOutputNameAllocated(0, allocator).get()) == "logits" &&
         session.GetOutputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape().size() == 2;
}

long best_class(const Ort::Value& logits) {
  const float* first = logits.GetTensorData<float>();
  const size_t count = logits.GetTensorTypeAndShapeInfo().GetElementCount();
  return count == 1 ? *first > 0 : std::max_element(first, first + count) - first;  // one logit is two classes
}

void print_verdicts(const char* model) {
  Ort::Env environment(ORT_LOGGING_LEVEL_WARNING, "verdicts");
  environment.DisableTelemetryEvents();
  Ort::Session session(environment, model, Ort::SessionOptions());

  const Ort::TypeInfo type = session.GetInputTypeInfo(0);
  std::vector<int64_t> shape = type.GetTensorTypeAndShapeInfo().GetShape();  // batch, height, width, channels
  if (type.GetTensorTypeAndShapeInfo().GetElementType() != ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 || shape.size() != 4) {
    throw std::runtime_error("This graph takes no frames. Export it with --input uint8 --frame HEIGHT WIDTH.");
  }
  shape[0] = 1;
  std::vector<uint8_t> frame(shape[1] * shape[2] * shape[3]);
  const auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  const auto input = Ort::Value::CreateTensor<uint8_t>(memory, frame.data(), frame.size(), shape.data(), shape.size());

  Ort::AllocatorWithDefaultOptions allocator;
  const auto own_name = session.GetInputNameAllocated(0, allocator);
  const char* input_name = own_name.get();
  std::vector<const char*> names = {"ood_score", "is_ood"};
  if (has_class_logits(session)) names.push_back("logits");

  size_t read = 0;
  while ((read = std::fread(frame.data(), 1, frame.size(), stdin)) == frame.size()) {
    const auto outputs = session.Run(Ort::RunOptions(), &input_name, &input, 1, names.data(), names.size());
    const bool is_ood = *outputs[1].GetTensorData<bool>();
    std::printf("%s %.6g", is_ood ? "unknown" : "ok", *outputs[0].GetTensorData<float>());
    if (outputs.size() > 2) std::printf(" %ld", best_class(outputs[2]));
    std::printf("\n");
    std::fflush(stdout);
  }
  if (read != 0) throw std::runtime_error("The last frame is cut short. Are the frames of the graph's size?");
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) {
    std::fprintf(stderr, "Usage: %s OUT/model.onnx < FRAMES\n", arguments[0]);
    return 2;
  }
  try {
    print_verdicts(arguments[1]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
