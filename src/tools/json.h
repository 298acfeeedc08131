/* JSON output for the tools. */
#ifndef WEFT_TOOLS_JSON_H
#define WEFT_TOOLS_JSON_H

/* Prints `before`, then "key":"value". Bytes of `value` that are not UTF-8 become U+FFFD. */
void json_text(const char *before, const char *key, const char *value);

#endif
