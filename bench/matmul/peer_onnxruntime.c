/*
 * ONNX Runtime's MatMulNBits as a contender: symmetric 4-bit weights and int8 activations, on one
 * thread. Each copy of the weights is a session of one node, which packs them as it starts.
 */
#include "contender.h"

#include <math.h>
#include <onnxruntime_c_api.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define FLOAT         ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define UINT8         ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8
#define ACCURACY_INT8 4

typedef struct peer {
    size_t copies;
    size_t calls;
    size_t blocks; /* in a row */
    uint8_t *codes;
    float *scales;
    OrtSession **sessions;
    OrtValue *x;
    OrtValue *y;
} peer;

static const OrtApi *api;
static const OrtModelEditorApi *editor;
static OrtEnv *environment;
static OrtMemoryInfo *cpu_memory;

static const char *const input_names[] = {"x", "codes", "scales"};
static const char *const output_names[] = {"y"};

static void require(OrtStatus *status)
{
    if (status)
        fail(api->GetErrorMessage(status));
}

static void start_runtime(void)
{
    api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    if (!api)
        fail("ONNX Runtime is older than its headers");
    editor = api->GetModelEditorApi();
    require(api->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "bench", &environment));
    require(api->DisableTelemetryEvents(environment));
    require(api->CreateCpuMemoryInfo(OrtArenaAllocator, OrtMemTypeDefault, &cpu_memory));
    /* The sessions share one arena, so its scratch memory stays warm, as in a whole model. */
    require(api->CreateAndRegisterAllocator(environment, cpu_memory, NULL));
}

/* As its own quantizer does: the value of greatest magnitude becomes -8, and 8 stands for zero. */
static float quantize_block(uint8_t *codes, const float *values, size_t count)
{
    float extreme = 0;

    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i]) > fabsf(extreme))
            extreme = values[i];

    const float scale = extreme / -8;
    for (size_t i = 0; i < count && scale != 0; i++)
        codes[i / 2] |= (uint8_t)((int)fminf(values[i] / scale + 8.5F, 15) << i % 2 * 4);
    return scale;
}

static void quantize(peer *own, const problem *p, size_t block_size)
{
    const size_t cols = p->layer.cols;
    const size_t count = p->layer.rows * own->blocks;

    own->codes = memset(allocate(count * block_size / 2), 0, count * block_size / 2);
    own->scales = allocate(count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        const size_t col = i % own->blocks * block_size;

        own->scales[i] = quantize_block(own->codes + i * block_size / 2,
                                        p->weights + i / own->blocks * cols + col,
                                        cols - col < block_size ? cols - col : block_size);
    }
}

/* A tensor over our own memory. */
static OrtValue *view(const void *data, ONNXTensorElementDataType type, const int64_t *shape,
                      size_t rank)
{
    size_t bytes = type == FLOAT ? sizeof(float) : 1;
    void *address;
    OrtValue *value;

    for (size_t i = 0; i < rank; i++)
        bytes *= (size_t)shape[i];
    memcpy(&address, &data, sizeof address); /* it takes inputs without const */
    require(
        api->CreateTensorWithDataAsOrtValue(cpu_memory, address, bytes, shape, rank, type, &value));
    return value;
}

/* Declares a matrix of floats with any number of rows. */
static OrtValueInfo *declare_matrix(const char *name, size_t cols)
{
    const int64_t shape[] = {-1, (int64_t)cols};
    OrtTensorTypeAndShapeInfo *tensor;
    OrtTypeInfo *type;
    OrtValueInfo *declaration;

    require(api->CreateTensorTypeAndShapeInfo(&tensor));
    require(api->SetTensorElementType(tensor, FLOAT));
    require(api->SetDimensions(tensor, shape, COUNT_OF(shape)));
    require(editor->CreateTensorTypeInfo(tensor, &type));
    require(editor->CreateValueInfo(name, type, &declaration));
    api->ReleaseTypeInfo(type);
    api->ReleaseTensorTypeAndShapeInfo(tensor);
    return declaration;
}

static OrtOpAttr *attribute(const char *name, size_t value)
{
    const int64_t number = (int64_t)value;
    OrtOpAttr *result;

    require(api->CreateOpAttr(name, &number, 1, ORT_OP_ATTR_INT, &result));
    return result;
}

/* Each call here takes ownership of the parts that it is given. */
static OrtGraph *build_graph(const peer *own, const layer *shape, size_t block_size)
{
    const int64_t sizes[] = {(int64_t)shape->rows, (int64_t)own->blocks, (int64_t)block_size / 2};
    OrtOpAttr *attributes[] = {attribute("K", shape->cols), attribute("N", shape->rows),
                               attribute("bits", 4), attribute("block_size", block_size),
                               attribute("accuracy_level", ACCURACY_INT8)};
    OrtValueInfo *input = declare_matrix(input_names[0], shape->cols);
    OrtValueInfo *output = declare_matrix(output_names[0], shape->rows);
    OrtGraph *graph;
    OrtNode *node;

    require(editor->CreateGraph(&graph));
    require(editor->SetGraphInputs(graph, &input, 1));
    require(editor->SetGraphOutputs(graph, &output, 1));
    require(editor->AddInitializerToGraph(graph, input_names[1], view(own->codes, UINT8, sizes, 3),
                                          true));
    require(editor->AddInitializerToGraph(graph, input_names[2], view(own->scales, FLOAT, sizes, 2),
                                          true));
    require(editor->CreateNode("MatMulNBits", "com.microsoft", "matmul", input_names,
                               COUNT_OF(input_names), output_names, 1, attributes,
                               sizeof attributes / sizeof(OrtOpAttr *), &node));
    require(editor->AddNodeToGraph(graph, node));
    return graph;
}

static OrtSession *start_session(const peer *own, const layer *shape, size_t block_size)
{
    static const char *const domains[] = {"", "com.microsoft"};
    static const int opsets[] = {21, 1};
    OrtModel *model;
    OrtSessionOptions *options;
    OrtSession *session;

    require(editor->CreateModel(domains, opsets, COUNT_OF(opsets), &model));
    require(editor->AddGraphToModel(model, build_graph(own, shape, block_size)));
    require(api->CreateSessionOptions(&options));
    require(api->SetIntraOpNumThreads(options, 1));
    require(api->AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
    require(editor->CreateSessionFromModel(environment, model, options, &session));
    api->ReleaseSessionOptions(options);
    api->ReleaseModel(model);
    return session;
}

static bool load(contender *c, const problem *p)
{
    peer *own = c->state = allocate(sizeof *own);

    if (!api)
        start_runtime();
    *own = (peer){.copies = copies_of(&p->layer, p->layer.rows * p->layer.cols / 2),
                  .blocks = (p->layer.cols + c->block_size - 1) / c->block_size};
    quantize(own, p, c->block_size);
    own->sessions = allocate(own->copies * sizeof(OrtSession *));
    for (size_t i = 0; i < own->copies; i++)
        own->sessions[i] = start_session(own, &p->layer, c->block_size);
    return true;
}

static void plan(contender *c, const problem *p)
{
    peer *own = c->state;

    api->ReleaseValue(own->x);
    api->ReleaseValue(own->y);
    own->x = view(p->x, FLOAT, (int64_t[]){(int64_t)p->m, (int64_t)p->layer.cols}, 2);
    own->y = view(p->y, FLOAT, (int64_t[]){(int64_t)p->m, (int64_t)p->layer.rows}, 2);
}

static double run(contender *c, const problem *p)
{
    peer *own = c->state;
    const OrtValue *x = own->x;

    require(api->Run(own->sessions[own->calls++ % own->copies], NULL, input_names, &x, 1,
                     output_names, 1, &own->y));
    return operations_in(p);
}

static void unload(contender *c)
{
    peer *own = c->state;

    api->ReleaseValue(own->x);
    api->ReleaseValue(own->y);
    for (size_t i = 0; i < own->copies; i++)
        api->ReleaseSession(own->sessions[i]);
    free(own->sessions);
    free(own->scales);
    free(own->codes);
    free(own);
}

static const char *describe(void)
{
    return OrtGetApiBase()->GetVersionString();
}

const contender_kind peer_kind = {load, plan, run, unload, FOUR_BIT_TOLERANCE, describe};
