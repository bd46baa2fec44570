cmake_minimum_required(VERSION 3.18)
project(verdicts CXX)

# ONNX Runtime's own archives and conda-forge's package put the headers in different places.
find_path(ORT_HEADERS onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_library(ORT_LIBRARY onnxruntime REQUIRED)

add_executable(verdicts verdicts.cpp)
target_compile_features(verdicts PRIVATE cxx_std_17)
target_include_directories(verdicts SYSTEM PRIVATE ${ORT_HEADERS})
# A packaged runtime may bring a newer C++ library than the compiler has.
get_filename_component(ORT_FOLDER ${ORT_LIBRARY} DIRECTORY)
target_link_directories(verdicts PRIVATE ${ORT_FOLDER})
target_link_libraries(verdicts PRIVATE ${ORT_LIBRARY})
