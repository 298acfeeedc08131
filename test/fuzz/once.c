/* Stands for libFuzzer where there is none: runs the target once on each file that is named. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int argc, char **argv)
{
    FUZZ_CHECK(argc > 1);
    for (int i = 1; i < argc; i++) {
        FILE *file = fopen(argv[i], "rb");
        struct stat facts;
        uint8_t *data;

        fprintf(stderr, "%s\n", argv[i]);
        FUZZ_CHECK(file && fstat(fileno(file), &facts) == 0);
        data = malloc((size_t)facts.st_size);
        FUZZ_CHECK(data);
        LLVMFuzzerTestOneInput(data, fread(data, 1, (size_t)facts.st_size, file));
        free(data);
        fclose(file);
    }
    return 0;
}
