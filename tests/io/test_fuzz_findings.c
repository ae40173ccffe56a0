/* Replays the fuzzer's seeds, and each input that once broke something. It aborts on a fault. */
#include "support/files.h"

#include <glob.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

TEST(no_input_breaks_anything)
{
    glob_t found;

    assert_int_equal(glob(sample("../fuzz/*"), 0, NULL, &found), 0);
    assert_int_equal(glob(sample("../../fuzz/seeds/*"), GLOB_APPEND, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        size_t size;
        char *bytes = read_file(&size, found.gl_pathv[i]);

        LLVMFuzzerTestOneInput((const uint8_t *)bytes, size);
        free(bytes);
    }
    assert_shell("test -f out-file && test -d out-folder && test -d out-described");
    globfree(&found);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(no_input_breaks_anything),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
