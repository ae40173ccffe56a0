/* The definition of a block's energy and of its error's. */
#include "kernel/quant/reference/reference.h"

#include <math.h>

void fp4_scalar_compare(fp4_comparison *out, const float *original, const float *restored,
                        size_t blocks, size_t size)
{
    double maxima[FP4_ENERGY_SUMS] = {0};

    for (size_t block = 0; block < blocks; block++, original += size, restored += size) {
        double signals[FP4_ENERGY_SUMS] = {0};
        double squares[FP4_ENERGY_SUMS] = {0};

        for (size_t first = 0; first < size; first += FP4_ENERGY_SUMS) {
            for (size_t i = 0; i < FP4_ENERGY_SUMS; i++) {
                const double x = (double)original[first + i];
                const double error = fabs((double)restored[first + i] - x);

                signals[i] += x * x;
                squares[i] += error * error;
                maxima[i] = error > maxima[i] ? error : maxima[i];
            }
        }
        out->amax[block] = fp4_scalar_amax((const uint8_t *)original, FP4_F32, size);
        out->restored_amax[block] = fp4_scalar_amax((const uint8_t *)restored, FP4_F32, size);
        out->signal_energy[block] = fp4_add_energies(signals, 1);
        out->error_energy[block] = fp4_add_energies(squares, 1);
    }
    out->max_error = fp4_largest_error(maxima, FP4_ENERGY_SUMS);
}
