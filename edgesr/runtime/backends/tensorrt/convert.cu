// Between 8-bit BGR pictures (interleaved) and float RGB tensors (planar, 0..1), on the GPU.
// One thread a pixel. Written for CUDA 10.2 and later; no headers, so that pycuda can cache it.

__global__ void picture_to_tensor(const unsigned char *bgr, float *rgb, int pixels)
{
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    for (int colour = 0; colour < 3; ++colour)
        rgb[colour * pixels + pixel] = bgr[3 * pixel + 2 - colour] / 255.0f;
}

__global__ void tensor_to_picture(const float *rgb, unsigned char *bgr, int *non_finite, int pixels)
{
    int pixel = blockIdx.x * blockDim.x + threadIdx.x;
    if (pixel >= pixels) return;
    for (int colour = 0; colour < 3; ++colour) {
        float value = rgb[colour * pixels + pixel];
        if (!isfinite(value)) *non_finite = 1;  // Every writer stores the same value: no atomics.
        bgr[3 * pixel + 2 - colour] = (unsigned char)rintf(255.0f * fminf(fmaxf(value, 0.0f), 1.0f));
    }
}
