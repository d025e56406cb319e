/* The part of LiteRT's C API that caption.c calls. The ai-edge-litert wheel ships libLiteRt but no headers.
 * Each function that returns int returns a status, 0 for success. Needs ai-edge-litert 2.1.6 or later. */
#ifndef AUDIOCAPTION_LITERT_H
#define AUDIOCAPTION_LITERT_H

#include <stddef.h>
#include <stdint.h>

typedef struct Environment *Environment;
typedef struct Model *Model;
typedef struct Options *Options;
typedef struct CompiledModel *CompiledModel;
typedef struct Signature *Signature;
typedef struct Tensor *Tensor;
typedef struct Requirements *Requirements;
typedef struct Buffer *Buffer;

/* LiteRtRankedTensorType, which caption.c treats as opaque. */
typedef struct { int32_t opaque[18]; } TensorType;
/* LiteRtEnvOption with an integer value. */
typedef struct { int tag; struct { int type; int64_t integer; } value; } EnvironmentOption;

enum { ACCELERATOR_CPU = 1, TAG_LOG_LEVEL = 25, TYPE_INTEGER = 2, LOG_ERRORS = 3 };

int LiteRtCreateEnvironment(int option_count, const EnvironmentOption *, Environment *);
int LiteRtCreateModelFromBuffer(Environment, const void *bytes, size_t size, Model *);
int LiteRtCreateOptions(Options *);
int LiteRtSetOptionsHardwareAccelerators(Options, int accelerators);
int LiteRtCreateCompiledModel(Environment, Model, Options, CompiledModel *);

int LiteRtGetModelSignature(Model, size_t index, Signature *);
int LiteRtGetSignatureKey(Signature, const char **);
int LiteRtGetNumSignatureInputs(Signature, size_t *);
int LiteRtGetNumSignatureOutputs(Signature, size_t *);
int LiteRtGetSignatureInputName(Signature, size_t index, const char **);
int LiteRtGetSignatureOutputName(Signature, size_t index, const char **);
int LiteRtGetSignatureInputTensorByIndex(Signature, size_t index, Tensor *);
int LiteRtGetSignatureOutputTensorByIndex(Signature, size_t index, Tensor *);
int LiteRtGetRankedTensorType(Tensor, TensorType *);

int LiteRtGetCompiledModelInputBufferRequirements(CompiledModel, size_t signature, size_t index, Requirements *);
int LiteRtGetCompiledModelOutputBufferRequirements(CompiledModel, size_t signature, size_t index, Requirements *);
int LiteRtCreateManagedTensorBufferFromRequirements(Environment, const TensorType *, Requirements, Buffer *);
int LiteRtGetTensorBufferHostMemory(Buffer, void **);
int LiteRtGetTensorBufferPackedSize(Buffer, size_t *);
int LiteRtRunCompiledModel(CompiledModel, size_t signature, size_t input_count, Buffer *,
                           size_t output_count, Buffer *);

void LiteRtDestroyTensorBuffer(Buffer);
void LiteRtDestroyCompiledModel(CompiledModel);
void LiteRtDestroyOptions(Options);
void LiteRtDestroyModel(Model);
void LiteRtDestroyEnvironment(Environment);

#endif
