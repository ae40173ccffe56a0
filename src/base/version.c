#include <fp4/version.h>

#define QUOTED(number)    #number
#define TEXT_OF(constant) QUOTED(constant)

const char *fp4_version(void)
{
    return TEXT_OF(FP4_VERSION_MAJOR) "." TEXT_OF(FP4_VERSION_MINOR) "." TEXT_OF(FP4_VERSION_PATCH);
}
