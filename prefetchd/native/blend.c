#include "blend.h"

INLINE void blend_runs(const void *values, bool are_floats, blend_axis axis, size_t inner,
                       float *restrict sums) {
    const float *floats = values;
    const uint16_t *integers = values;
    for (size_t line = 0; line < axis.outer; line++)
        for (size_t place = 0; place < axis.count; place++, sums += inner) {
            for (size_t i = 0; i < inner; i++) sums[i] = 0;
            for (size_t tap = place * axis.taps; tap < (place + 1) * axis.taps; tap++) {
                float weight = axis.weights[tap];
                if (weight == 0) continue; /* a NaN or an infinity there must not spread */
                size_t at = (line * axis.source + (size_t)axis.places[tap]) * inner;
                for (size_t i = 0; i < inner; i++)
                    sums[i] += (are_floats ? floats[at + i] : (float)integers[at + i]) * weight;
            }
        }
}

void blend_wide(const void *values, bool are_floats, const blend_axis *axis, float *sums) {
    if (!are_floats)
        blend_runs(values, false, *axis, axis->inner, sums);
    else if (axis->inner == 1) /* grey and RGBA pixels get loops of their own */
        blend_runs(values, true, *axis, 1, sums);
    else if (axis->inner == 4)
        blend_runs(values, true, *axis, 4, sums);
    else
        blend_runs(values, true, *axis, axis->inner, sums);
}
