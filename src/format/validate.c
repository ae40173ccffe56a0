#include <fp4/tensor.h>

#include "base/try.h"
#include "format/view.h"

fp4_status fp4_tensor_validate(const fp4_tensor *tensor, fp4_block_position *bad_block)
{
    fp4_view view;

    FP4_TRY(fp4_view_tensor(&view, tensor));
    FP4_TRY(fp4_view_check_scales(&view));
    if (view.cols == 0)
        return FP4_OK;

    const fp4_minifloat *type = fp4_scale_type(view.format);
    for (size_t row = 0; row < view.rows; row++) {
        const uint8_t *scales = fp4_view_blocks(&view, row, 0).scales;
        for (size_t block = 0; block < view.row_blocks; block++) {
            const uint32_t code = fp4_scale_code(view.format, scales[block]);
            if (code <= type->max_code)
                continue;
            if (bad_block)
                *bad_block = (fp4_block_position){.row = row, .block = block};
            return code & type->sign_bit ? FP4_ERROR_NEGATIVE_BLOCK_SCALE
                                         : FP4_ERROR_NAN_BLOCK_SCALE;
        }
    }
    return FP4_OK;
}
