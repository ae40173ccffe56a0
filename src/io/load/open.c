/* Opens a model. */
#include "io/load/shards.h"
#include "io/load/understand.h"

#include <stdlib.h>

static fp4_status open_into(fp4_model *model, const char *path, fp4_io_error *error)
{
    struct stat info;

    if (stat(path, &info) != 0)
        return FP4_FAIL_TO(error, "open", path);
    model->is_folder = S_ISDIR(info.st_mode);
    FP4_TRY(fp4_add_shards(model, path, error));
    return fp4_understand_model(model, error);
}

fp4_status fp4_model_open(fp4_model **model, const char *path, fp4_io_error *error)
{
    fp4_clear_message(error);
    if (model)
        *model = NULL;
    if (!model || !path)
        return fp4_explained(FP4_ERROR_NULL_POINTER, error);

    fp4_model *opened = calloc(1, sizeof *opened);
    const fp4_status status = opened ? open_into(opened, path, error) : FP4_ERROR_OUT_OF_MEMORY;
    if (status == FP4_OK)
        *model = opened;
    else
        fp4_model_close(opened);
    return fp4_explained(status, error);
}
