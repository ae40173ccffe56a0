/* Linkage of the public functions. */
#ifndef FP4_LINKAGE_H
#define FP4_LINKAGE_H

/* FP4_EXPORTS is set only while the shared library itself is compiled. */
#if !defined(FP4_EXPORTS)
#define FP4_API
#elif defined(_WIN32)
#define FP4_API __declspec(dllexport)
#else
#define FP4_API __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define FP4_BEGIN_DECLS extern "C" {
#define FP4_END_DECLS   }
#else
#define FP4_BEGIN_DECLS
#define FP4_END_DECLS
#endif

#endif
