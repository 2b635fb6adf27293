"""Other networks' published FP16 latencies, from which the boards' rates were chosen."""

from typing import NamedTuple


class Timing(NamedTuple):
    network: str
    gmacs: float
    latency_ms: float
    source: str


TORCH2TRT = "NVIDIA-AI-IOT/torch2trt"
LAUNCH = "NVIDIA's 2019 launch table (second-hand)"
DEMOS = "jkjung-avt/tensorrt_demos"
ULTRALYTICS = "ultralytics/ultralytics"
HOKWANGCHOI = "hokwangchoi/jetson-orin-nano-benchmarks"
TRTUTILS = "justincdavis/trtutils (JetPack 5, power mode not stated)"

JETSON_NANO = (
    Timing("alexnet", 0.714, 14.7, TORCH2TRT),
    Timing("squeezenet1_0", 0.819, 7.6, TORCH2TRT),
    Timing("squeezenet1_1", 0.349, 4.34, TORCH2TRT),
    Timing("resnet18", 1.82, 11.4, TORCH2TRT),
    Timing("resnet34", 3.67, 20.2, TORCH2TRT),
    Timing("resnet50", 4.11, 29.8, TORCH2TRT),
    Timing("resnet101", 7.83, 51.1, TORCH2TRT),
    Timing("resnet152", 11.56, 72.3, TORCH2TRT),
    Timing("densenet121", 2.87, 24.8, TORCH2TRT),
    Timing("densenet169", 3.4, 31.2, TORCH2TRT),
    Timing("densenet201", 4.34, 40.8, TORCH2TRT),
    Timing("densenet161", 7.79, 65.8, TORCH2TRT),
    Timing("vgg11", 7.61, 55.1, TORCH2TRT),
    Timing("vgg13", 11.31, 68.7, TORCH2TRT),
    Timing("vgg16", 15.47, 85.1, TORCH2TRT),
    Timing("super_resolution_bsd500", 10.48, 66.7, LAUNCH),
    Timing("resnet50_nvidia", 4.11, 27.8, LAUNCH),
    Timing("vgg19", 19.63, 100.0, LAUNCH),
    Timing("inception_v4", 12.28, 90.9, LAUNCH),
    Timing("yolov3_tiny_nvidia", 2.8, 40.0, LAUNCH),
    Timing("yolov3_tiny_416", 2.8, 39.2, DEMOS),
    Timing("yolov4_tiny_416", 3.45, 39.2, DEMOS),
    Timing("yolov3_416", 32.95, 202.8, DEMOS),
    Timing("yolov3_spp_608", 70.75, 401.6, DEMOS),
    Timing("yolov4_416", 30.05, 216.5, DEMOS),
    Timing("yolov4_608", 64.25, 425.5, DEMOS),
    Timing("yolov4_csp_512", 38.5, 234.7, DEMOS),
    Timing("yolov4x_mish_640", 110.5, 684.9, DEMOS),
)
ORIN_NANO = (
    Timing("yolo26n", 2.75, 4.57, ULTRALYTICS),
    Timing("yolo26s", 10.45, 7.17, ULTRALYTICS),
    Timing("yolo26m", 34.2, 13.59, ULTRALYTICS),
    Timing("yolo26l", 43.4, 17.42, ULTRALYTICS),
    Timing("yolo26x", 97.2, 32.6, ULTRALYTICS),
    Timing("yolov8n", 4.35, 4.43, HOKWANGCHOI),
    Timing("yolov8n", 4.35, 7.17, TRTUTILS),
    Timing("yolox_nano", 1.28, 6.69, TRTUTILS),
)
