/* The settings of captures and senders. */
#include "capture/settings.h"

/* clang-format off */
const weft_tl_setting_t weft_capture_settings[] = {
    {"WEFT_CAPTURE", "auto", {WEFT_VALUE_CHOICE, NULL, NULL, "auto|mlx5|verbs|socket"},
     "The back end of UDP captures and senders; auto takes the first of these that opens"},
    {0},
};
/* clang-format on */
