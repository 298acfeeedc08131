/* The settings of captures and senders. A context lists them too. */
#ifndef WEFT_CAPTURE_SETTINGS_H
#define WEFT_CAPTURE_SETTINGS_H

#include <weft/tl/env.h>

extern const weft_tl_setting_t weft_capture_settings[];

#endif
