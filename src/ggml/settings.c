/* Messages go to stderr, because llama-cli and llama-bench hide ggml's log. */
#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct settings settings;

/* The name of a choice, or NULL past the last. */
typedef const char *choice_name(int choice);

static const char *isa_name(int choice)
{
    return fp4_backend_name((fp4_backend)choice);
}

static const char *precision_name(int choice)
{
    static const char *const names[] = {[PRECISION_DEFAULT] = "default",
                                        [PRECISION_FAST] = "fast",
                                        [PRECISION_GGML] = "ggml",
                                        NULL};

    return names[choice];
}

/* An unset or empty variable makes choice 0. Returns -1 for an unknown name. */
static int read_choice(const char *variable, choice_name *name)
{
    const char *value = getenv(variable);

    if (!value || !*value)
        return 0;
    for (int choice = 0; name(choice); choice++)
        if (strcmp(value, name(choice)) == 0)
            return choice;
    fprintf(stderr, "libfp4: not in use: %s is '%s', but must be one of:", variable, value);
    for (int choice = 0; name(choice); choice++)
        fprintf(stderr, " %s", name(choice));
    fputc('\n', stderr);
    return -1;
}

bool read_settings(void)
{
    const int isa = read_choice("GGML_FP4_ISA", isa_name);
    const int level = read_choice("GGML_FP4_PRECISION", precision_name);

    if (isa < 0 || level < 0)
        return false;
    if (!fp4_backend_available((fp4_backend)isa)) {
        fprintf(stderr, "libfp4: not in use: GGML_FP4_ISA is '%s', which cannot run here\n",
                isa_name(isa));
        return false;
    }
    settings = (struct settings){(fp4_backend)isa, (precision)level};
    return true;
}

void announce(int tensors, size_t bytes)
{
    const fp4_backend isa = settings.isa ? settings.isa : fp4_backend_default();
    const char *extension = fp4_backend_extension(isa);

    fprintf(stderr, "libfp4: in use for %d tensors (%.1f MiB), on %s%s%s, with %s precision\n",
            tensors, (double)bytes / (1 << 20), fp4_backend_name(isa), *extension ? "+" : "",
            extension, precision_name((int)settings.precision));
}
