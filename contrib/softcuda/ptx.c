/* Compiles and runs the little PTX that a kernel of copies needs. It refuses any other. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MAX_NAMES = 128, MAX_STEPS = 128, MAX_OPERANDS = 4, NAME = 32 };

/* The first values of a thread. */
enum { ALWAYS, BLOCK, THREAD, THREADS, PARAMETER };

typedef enum op { MOVE, MAD, ADD, AND, OR, SHL, EQ, GE, LOAD, STORE, BRANCH, RETURN } op_t;

static const struct form {
    const char *name;
    op_t op;
    int operands, width; /* of a load or a store */
} forms[] = {
    {"ld.param.u64", MOVE, 2, 0},  {"mov.u32", MOVE, 2, 0},
    {"mov.u64", MOVE, 2, 0},       {"cvt.u64.u32", MOVE, 2, 0},
    {"mad.wide.u32", MAD, 4, 0},   {"add.u64", ADD, 3, 0},
    {"and.b64", AND, 3, 0},        {"or.b64", OR, 3, 0},
    {"shl.b64", SHL, 3, 0},        {"setp.eq.u64", EQ, 3, 0},
    {"setp.ge.u64", GE, 3, 0},     {"ld.global.u8", LOAD, 2, 1},
    {"ld.global.u64", LOAD, 2, 8}, {"ld.global.v2.u64", LOAD, 3, 16},
    {"st.global.u8", STORE, 2, 1}, {"st.global.v2.u64", STORE, 3, 16},
    {"bra", BRANCH, 1, 0},         {"ret", RETURN, 0, 0},
};

typedef struct step {
    const struct form *form;
    int guard, operands[MAX_OPERANDS]; /* places among the values */
    uint64_t offset;
} step_t;

/* Registers, numbers and labels all have a place among a thread's values. */
typedef struct module {
    weft_list_t node;
    char entry[NAME], names[MAX_NAMES][NAME];
    uint64_t values[MAX_NAMES];
    int name_count, step_count;
    step_t steps[MAX_STEPS];
} module_t;

static weft_list_t modules = {&modules, &modules};

/* ---- Compiling ---- */

/* -1 if there are too many. */
static int place_of(module_t *module, const char *name)
{
    int place = 0;

    while (place < module->name_count && strcmp(module->names[place], name) != 0)
        place++;
    if (place == MAX_NAMES || strlen(name) >= NAME)
        return -1;
    if (place == module->name_count) {
        snprintf(module->names[module->name_count++], NAME, "%s", name);
        module->values[place] = (uint64_t)strtoll(name, NULL, 0);
    }
    return place;
}

static bool add_step(module_t *module, char *word, char **rest)
{
    static const char between[] = " \t,;[]{}";
    step_t *step = &module->steps[module->step_count++];
    int count = 0;

    if (word[0] == '@') {
        step->guard = place_of(module, word + 1);
        word = strtok_r(NULL, between, rest);
    }
    for (size_t i = 0; word && i < sizeof(forms) / sizeof(forms[0]); i++)
        if (strcmp(forms[i].name, word) == 0)
            step->form = &forms[i];
    while (count < MAX_OPERANDS && (word = strtok_r(NULL, between, rest))) {
        char *plus = strchr(word, '+');

        if (plus) {
            *plus = '\0';
            step->offset = strtoull(plus + 1, NULL, 0);
        }
        step->operands[count] = place_of(module, word);
        if (step->operands[count++] < 0)
            return false;
    }
    return step->guard >= 0 && step->form && count == step->form->operands;
}

static bool add_line(module_t *module, char *line)
{
    char *rest, *word;
    int label;

    if (sscanf(line, ".visible .entry %31[^(](.param .u64 %31[^)])", module->entry,
               module->names[PARAMETER]) == 2)
        return true;
    word = strtok_r(line, " \t;{}", &rest);
    if (!word || word[0] == '.')
        return true;
    if (word[strlen(word) - 1] != ':')
        return module->step_count < MAX_STEPS && add_step(module, word, &rest);
    word[strlen(word) - 1] = '\0';
    label = place_of(module, word);
    if (label >= 0)
        module->values[label] = (uint64_t)module->step_count;
    return label >= 0;
}

int cuModuleLoadData(void **handle, const void *image)
{
    SC_CALL(SC_CONTEXT);
    char *text, *rest;
    module_t *module;

    if (result || sc_lacks("SOFTCUDA_NO_KERNELS"))
        return result ? result : SC_NO_COMPILER;
    text = strdup(image);
    module = malloc(sizeof(*module));
    result = text && module ? 0 : CU_OUT_OF_MEMORY;
    if (module)
        *module = (module_t){.names = {"1", "%ctaid.x", "%tid.x", "%ntid.x"},
                             .values = {1},
                             .name_count = PARAMETER + 1};
    for (char *line = result ? NULL : strtok_r(text, "\n", &rest); line && !result;
         line = strtok_r(NULL, "\n", &rest))
        result = add_line(module, line) ? 0 : SC_INVALID_PTX;
    free(text);
    if (result) {
        free(module);
        return result;
    }
    weft_list_append(&modules, &module->node);
    *handle = module;
    return 0;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    SC_CALL(SC_CONTEXT);

    if (result || strcmp(((module_t *)module)->entry, name) != 0)
        return result ? result : SC_NOT_FOUND;
    *function = module;
    return 0;
}

int cuModuleUnload(void *module)
{
    SC_CALL(SC_CONTEXT);

    if (result)
        return result;
    sc_finish(sc_current());
    weft_list_remove(&((module_t *)module)->node);
    free(module);
    return 0;
}

/* ---- Running ---- */

typedef struct run {
    const sc_context_t *context;
    const sc_memory_t *last[2]; /* of a load, and of a store */
    uint64_t values[MAX_NAMES];
} run_t;

/* A kernel reaches no pageable memory, and none of another context's or another GPU's. */
static bool reaches(const sc_context_t *context, const sc_memory_t *memory)
{
    if (memory->kind == SC_PINNED || memory->kind == SC_MANAGED)
        return true;
    return memory->context ? memory->context == context : memory->device == context->device;
}

static int access_memory(run_t *run, const step_t *step)
{
    const int *operands = step->operands;
    bool store = step->form->op == STORE;
    size_t width = (size_t)step->form->width;
    uint64_t address = run->values[operands[store ? 0 : step->form->operands - 1]] + step->offset;
    const sc_memory_t *memory = run->last[store];
    uint8_t *bytes;

    if (!memory || address - memory->base >= memory->size)
        memory = run->last[store] = sc_find(address);
    if (!memory || !reaches(run->context, memory) || width > memory->base + memory->size - address)
        return SC_ILLEGAL_ADDRESS;
    if (address & (width - 1))
        return SC_MISALIGNED_ADDRESS;
    bytes = memory->bytes + (address - memory->base);
    for (int i = 0; i < step->form->operands - 1; i++) {
        uint64_t *value = &run->values[operands[store + i]];

        if (width == 1 && store)
            *bytes = (uint8_t)*value;
        else if (width == 1)
            *value = *bytes;
        else if (store)
            ((uint64_t *)(void *)bytes)[i] = *value;
        else
            *value = ((uint64_t *)(void *)bytes)[i];
    }
    return 0;
}

static uint64_t compute(op_t op, uint64_t a, uint64_t b, uint64_t c)
{
    switch (op) {
    case MAD:
        return (uint64_t)(uint32_t)a * (uint32_t)b + c;
    case ADD:
        return a + b;
    case AND:
        return a & b;
    case OR:
        return a | b;
    case SHL:
        return b < 64 ? a << b : 0;
    case EQ:
        return a == b;
    case GE:
        return a >= b;
    default:
        return a;
    }
}

static int run_thread(const module_t *module, run_t *run)
{
    uint64_t *values = run->values;
    int result = 0;

    for (uint64_t next = 0; next < (uint64_t)module->step_count && !result;) {
        const step_t *step = &module->steps[next++];
        const int *at = step->operands;
        op_t op = step->form->op;

        if (!values[step->guard])
            continue;
        if (op == RETURN)
            break;
        if (op == BRANCH)
            next = values[at[0]];
        else if (op >= LOAD)
            result = access_memory(run, step);
        else
            values[at[0]] = compute(op, values[at[1]], values[at[2]], values[at[3]]);
    }
    return result;
}

int sc_run(const void *function, const sc_context_t *context, unsigned blocks, unsigned threads,
           uint64_t parameter)
{
    const module_t *module = function;
    run_t run = {.context = context};
    int result = 0;

    for (uint64_t i = 0; i < (uint64_t)blocks * threads && !result; i++) {
        memcpy(run.values, module->values, (size_t)module->name_count * sizeof(*run.values));
        run.values[BLOCK] = i / threads;
        run.values[THREAD] = i % threads;
        run.values[THREADS] = threads;
        run.values[PARAMETER] = parameter;
        result = run_thread(module, &run);
    }
    return result;
}
