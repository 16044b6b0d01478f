"""ATen's CUDA kernels for `./dev on-sim`, computed by its CPU kernels in the simulator's memory."""

from simulated_cuda.driver import host_waits

__all__ = ["host_waits"]
