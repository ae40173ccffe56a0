#include "io/load/understand.h"

#include "io/arch/roles.h"
#include "io/layout/layout.h"

static fp4_status read_config(fp4_model *model, fp4_io_error *error)
{
    fp4_config *config = &model->config;
    fp4_arena *arena = &model->store.arena;

    if (fp4_model_container(model) == FP4_GGUF)
        config->gguf = model->store.files;
    if (!model->is_folder || fp4_model_container(model) != FP4_SAFETENSORS)
        return FP4_OK;

    /* Where a folder holds a model twice, each copy of the weights goes with its own config. */
    if (fp4_has_mistral_names(&model->store))
        FP4_TRY(fp4_read_config_file(&config->main, arena, model->path, FP4_PARAMS_NAME, error));
    if (!config->main.text)
        FP4_TRY(fp4_read_config_file(&config->main, arena, model->path, FP4_CONFIG_NAME, error));
    return fp4_read_quantization(model, error);
}

fp4_status fp4_understand_model(fp4_model *model, fp4_io_error *error)
{
    FP4_TRY(read_config(model, error));
    FP4_NEED(model->family = fp4_arena_alloc(&model->store.arena, 1, sizeof *model->family));
    fp4_identify_family(model->family, model);
    FP4_TRY(fp4_find_tensors(model, error));
    fp4_assign_roles(model);
    model->foreign = fp4_find_foreign_tensor(model);
    return FP4_OK;
}
