#include "support/models.h"

#include <stdio.h>
#include <string.h>

char notes[4096];

void write_sharded_model(void)
{
    const float largest[2][32] = {{21}};

    assert_shell("mkdir in");
    write_safetensors("in/" SHARD_1, (array[]){{"attn.q_proj.weight", "F32", {8, 32}, NULL},
                                               {"attn.o_proj.weight", "F32", {8, 32}, NULL},
                                               {0}});
    write_safetensors("in/" SHARD_2,
                      (array[]){{"attn.k_proj.weight", "F32", {512, 32}, NULL}, {0}});
    write_safetensors("in/" SHARD_3,
                      (array[]){{"attn.v_proj.weight", "F32", {2, 32}, largest}, {0}});
    write_text("in/" INDEX, "{\"weight_map\": {\"attn.q_proj.weight\": \"" SHARD_1 "\","
                            "\"attn.k_proj.weight\": \"" SHARD_2 "\","
                            "\"attn.v_proj.weight\": \"" SHARD_3 "\"}}");
    write_text("in/config.json", "{}");
    write_text("in/tokenizer.json", "words");
}

void assert_listing(const char *folder, const char *expected)
{
    assert_shell("names=$(echo $(LC_ALL=C ls -A %s)); test \"$names\" = '%s' || ! echo \"$names\"",
                 folder, expected);
}

void keep_note(void *context, const char *note)
{
    (void)context;
    snprintf(notes + strlen(notes), sizeof notes - strlen(notes), "%s\n", note);
}
