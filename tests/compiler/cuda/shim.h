// What generated CUDA C needs in order to compile as C++ for the host.

struct Index { unsigned x; };
extern "C" {
extern Index threadIdx, blockIdx;
void __syncthreads();
unsigned long long shuffle(unsigned long long bits, int distance);
}

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

#define UNARY(name) extern "C" float name##f(float); extern "C" double name(double);
#define BINARY(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(erf) UNARY(erfc) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint) UNARY(sqrt) UNARY(fabs)
BINARY(atan2) BINARY(fmod) BINARY(pow) BINARY(hypot) BINARY(copysign)

template <class To, class From> static To bits_as(From x) {
  To y = 0;
  __builtin_memcpy(&y, &x, sizeof y < sizeof x ? sizeof y : sizeof x);
  return y;
}
#define __int_as_float bits_as<float, int>
#define __float_as_int bits_as<int, float>
#define __longlong_as_double bits_as<double, long long>
#define __double_as_longlong bits_as<long long, double>

template <class T> static T __shfl_xor_sync(unsigned, T x, int distance) {
  return bits_as<T>(shuffle(bits_as<unsigned long long>(x), distance));
}

// One thread runs at a time.
template <class T> static void atomicAdd(T* at, T x) { *at += x; }
template <class T> static void atomicMax(T* at, T x) { *at = x > *at ? x : *at; }
template <class T> static void atomicCAS(T* at, T old, T x) { *at = *at == old ? x : *at; }
