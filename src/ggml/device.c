/*
 * The entry point, and what ggml asks of a device.
 *
 * llama.cpp puts a weight into an accelerator's buffer type if the accelerator can multiply it, and
 * the results into the buffer type of the device that the running backend names. Were that the same
 * device, ggml would copy each result out. So the backend names a twin, whose buffer type is the
 * CPU's: both then work in one memory.
 */
#include "backend.h"
#include "buffer.h"
#include "placement.h"
#include "settings.h"

#include <string.h>

__attribute__((visibility("default"))) ggml_backend_reg_t ggml_backend_init(void);

static struct ggml_backend_device device;
static struct ggml_backend_device twin;

static ggml_backend_t init_backend(ggml_backend_dev_t d, const char *parameters)
{
    (void)d, (void)parameters;
    return backend_new(&twin);
}

static const char *device_name(ggml_backend_dev_t d)
{
    (void)d;
    return NAME;
}

static const char *describe(ggml_backend_dev_t d)
{
    (void)d;
    return "libfp4; it takes the weights that it speeds up by itself, without --device";
}

static void get_memory(ggml_backend_dev_t d, size_t *free_bytes, size_t *total_bytes)
{
    (void)d;
    *free_bytes = *total_bytes = 0; /* it has none of its own */
}

static enum ggml_backend_dev_type get_type(ggml_backend_dev_t d)
{
    (void)d;
    return GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

static void get_props(ggml_backend_dev_t d, struct ggml_backend_dev_props *props)
{
    *props = (struct ggml_backend_dev_props){
        .name = NAME, .description = describe(d), .type = get_type(d), .caps.mmap_support = true};
}

static ggml_backend_buffer_type_t get_buffer_type(ggml_backend_dev_t d)
{
    return d == &twin ? ggml_backend_cpu_buffer_type() : &packed_buffer_type;
}

static bool supports_op(ggml_backend_dev_t d, const tensor *node)
{
    (void)d;
    return only_names_memory(node) || takes(node);
}

static bool supports_buft(ggml_backend_dev_t d, ggml_backend_buffer_type_t type)
{
    (void)d;
    return type == &packed_buffer_type || ggml_backend_buft_is_host(type);
}

static const char *registry_name(ggml_backend_reg_t registry)
{
    (void)registry;
    return NAME;
}

static size_t count_devices(ggml_backend_reg_t registry)
{
    (void)registry;
    return 1;
}

static ggml_backend_dev_t get_device(ggml_backend_reg_t registry, size_t index)
{
    (void)registry, (void)index;
    return &device;
}

static void *get_proc_address(ggml_backend_reg_t registry, const char *name)
{
    (void)registry;
    if (strcmp(name, SET_THREADS) == 0)
        return (void *)(uintptr_t)backend_set_threads;
    if (strcmp(name, SET_ABORT_CALLBACK) == 0)
        return (void *)(uintptr_t)backend_set_abort_callback;
    return NULL;
}

ggml_backend_reg_t ggml_backend_init(void)
{
    static struct ggml_backend_reg registry = {
        GGML_BACKEND_API_VERSION,
        {registry_name, count_devices, get_device, get_proc_address},
        NULL};

    if (!read_settings())
        return NULL;
    device = twin = (struct ggml_backend_device){
        .iface = {.get_name = device_name,
                  .get_description = describe,
                  .get_memory = get_memory,
                  .get_type = get_type,
                  .get_props = get_props,
                  .init_backend = init_backend,
                  .get_buffer_type = get_buffer_type,
                  .supports_op = supports_op,
                  .supports_buft = supports_buft},
        .reg = &registry,
    };
    packed_buffer_type.device = &device;
    return &registry;
}
