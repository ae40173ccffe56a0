#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&quantize_command, &dequantize_command, &convert_command,
                                          &inspect_command,  &compare_command,    &advise_command,
                                          &study_command};

static void print_overview(FILE *stream)
{
    fputs("Usage: fp4 COMMAND [OPTION]... OPERAND...\n"
          "Quantize, convert and examine models in 4-bit block formats.\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\nA model is a Hugging Face folder, a .safetensors file or a .gguf file.\n"
          "'fp4 COMMAND --help' gives a command's options, and 'fp4 --version' the version.\n"
          "\nExamples:\n"
          "  fp4 compare my-model\n"
          "  fp4 quantize my-model my-model-nvfp4 --format nvfp4\n"
          "  fp4 inspect my-model-nvfp4\n"
          "\nExit status: 0 on success, 1 on failure, 2 for a mistake in the command line.\n",
          stream);
}

static bool is(const char *argument, const char *word)
{
    return strcmp(argument, word) == 0;
}

static const command *find_command(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (is(name, commands[i]->name))
            return commands[i];
    fail_usage(NULL, "unknown command '%s'", name);
}

static int dispatch(int argc, char **argv)
{
    request r;

    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    if (is(argv[1], "help") && argc > 2)
        parse_request(&r, find_command(argv[2]), 2, (char *[]){argv[2], "--help", NULL});
    if (is(argv[1], "--help") || is(argv[1], "-h") || is(argv[1], "help")) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (is(argv[1], "--version") || is(argv[1], "-V")) {
        printf("fp4 %s (%s)\n", fp4_version(), fp4_backend_name(fp4_backend_default()));
        return EXIT_SUCCESS;
    }

    const command *c = find_command(argv[1]);
    parse_request(&r, c, argc - 1, argv + 1);
    const int status = c->run(&r);
    free_request(&r);
    return status;
}

int main(int argc, char **argv)
{
    const int status = dispatch(argc, argv);

    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    complain("cannot write the report: %s", strerror(errno));
    return EXIT_FAILURE;
}
