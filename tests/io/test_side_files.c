/* An output gets the files that the model needs, and nothing private. */
#include "support/models.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

static fp4_status run(const char *in, const char *const *copy)
{
    notes[0] = '\0';
    assert_shell("rm -rf out");
    return quantize(in, "out", FP4_NVFP4, 0,
                    &(fp4_model_options){.observer.note = keep_note, .copy = copy});
}

TEST(what_no_loader_reads_is_left_out_and_named)
{
    write_sharded_model();
    assert_shell("cd in && mkdir backup .git && cp " SHARD_1 " ema.safetensors && mkfifo pipe && "
                 "ln -s gone latest && ln -s . loop && "
                 "touch .env backup/config.json optimizer.pt tokenizer.json.bak train.py");
    assert_io_ok(quantize("in", "in/earlier", FP4_MXFP4, 0, NULL));
    assert_io_ok(run("in", NULL));
    assert_listing("out", OUTPUT_LISTING);
    assert_matches(notes, ": .env, .git/, backup/, earlier/, ema.safetensors, latest, loop/, "
                          "optimizer.pt, pipe, tokenizer.json.bak, train.py\n");
}

TEST(what_the_models_files_name_comes_along)
{
    write_sharded_model();
    assert_shell("cd in && mkdir 1_Pooling other && touch common.py layers.py train.py words.bpe "
                 ".env 1_Pooling/config.json 1_Pooling/model.safetensors 1_Pooling/notes.txt");
    write_text("in/config.json", "{\"auto_map\": {\"AutoModel\": \"net.Net\"}, \"x\": \"other\"}");
    write_text("in/net.py", "from .layers import Layer\nfrom . import common\n");
    write_text("in/tokenizer_config.json", "{\"auto_map\": [\"my_tokenizer.Tokenizer\"]}");
    write_text("in/my_tokenizer.py", "VOCAB_FILES_NAMES = {'vocab': 'words.bpe', 'key': '.env'}");
    write_text("in/modules.json", "[{\"path\": \"1_Pooling\"}]");
    assert_io_ok(run("in", NULL));
    assert_listing("out", ".fp4-manifest 1_Pooling common.py config.json layers.py " SHARD_1
                          " " SHARD_2 " " SHARD_3 " " INDEX " modules.json my_tokenizer.py net.py "
                          "tokenizer.json tokenizer_config.json words.bpe");
    assert_listing("out/1_Pooling", "config.json model.safetensors");
    assert_matches(
        notes,
        "files name: 1_Pooling/, common.py, layers.py, my_tokenizer.py, net.py, words.bpe\n");
    assert_matches(notes, ": .env, 1_Pooling/notes.txt, other/, train.py\n");
}

TEST(the_user_may_ask_for_more)
{
    write_sharded_model();
    assert_shell("echo secret > key && cd in && mkdir -p figures/old && touch .env a.png "
                 "figures/.env figures/old/b.png && ln -s ../key c.png && ln -s .. figures/up");
    assert_io_ok(run("in", (const char *[]){"*", NULL}));
    assert_listing("out", ".fp4-manifest a.png config.json figures " SHARD_1 " " SHARD_2 " " SHARD_3
                          " " INDEX " tokenizer.json");
    assert_listing("out/figures", "old");
    assert_shell("test -f out/figures/old/b.png && grep -q quantization_config out/config.json");
    assert_matches(notes,
                   "c.png, which is a link out of the model*up, which is a link to a folder");

    assert_io_ok(run("in", (const char *[]){"c.png", NULL}));
    assert_shell("test ! -L out/c.png && grep -q secret out/c.png");
    assert_refused(run("in", (const char *[]){"*.jpg", NULL}), FP4_ERROR_BAD_REQUEST,
                   "'?.jpg' matches nothing");
}

TEST(links_are_followed_only_within_the_model)
{
    write_sharded_model();
    assert_shell("mkdir store && mv in/" SHARD_1 " in/tokenizer.json store && echo key > store/key "
                 "&& echo key > in/.env && echo text > in/text && cd in && "
                 "ln -s ../store/" SHARD_1 " ../store/tokenizer.json . && ln -s text NOTICE && "
                 "ln -s ../store/key LICENSE && ln -s .env README.md && ln -s gone vocab.json");
    assert_io_ok(run("in", NULL));
    assert_shell("! grep -r key out && test -z \"$(find out -type l)\" && grep -q text out/NOTICE "
                 "&& grep -q words out/tokenizer.json");
    assert_matches(notes,
                   "LICENSE, which is a link out*README.md*vocab.json, which is a link to no");

    /* Of the files that are rewritten, only the config stops the run. */
    assert_shell("echo {} > store/key && ln -s ../store/key in/hf_quant_config.json");
    assert_io_ok(run("in", NULL));
    assert_matches(notes, "hf_quant_config.json, which is a link out");

    assert_shell("ln -sf ../store/key in/config.json");
    assert_refused(run("in", NULL), FP4_ERROR_BAD_REQUEST, "config.json is a link out*--copy");
    assert_io_ok(run("in", (const char *[]){"config.json", NULL}));
}

TEST(a_model_in_hugging_faces_cache_is_whole)
{
    write_sharded_model();
    assert_shell(
        "mkdir -p hub/blobs/00 hub/m/blobs hub/m/snapshots/1 && echo key > hub/token && "
        "cd in && for f in *; do cp $f ../hub/m/blobs/$f.blob && "
        "ln -s ../../blobs/$f.blob ../hub/m/snapshots/1/$f; done && "
        "cd ../hub/m/snapshots/1 && mv ../../blobs/tokenizer.json.blob ../../../blobs/00 && "
        "ln -sf ../../../blobs/00/tokenizer.json.blob tokenizer.json && "
        "ln -s ../../../token LICENSE");
    assert_io_ok(quantize("in", "plain", FP4_NVFP4, 0, NULL));
    assert_io_ok(run("hub/m/snapshots/1", NULL));
    assert_shell("diff -r plain out");
}

static void assert_mode(const char *path, mode_t expected)
{
    struct stat info;

    assert_int_equal(stat(path, &info), 0);
    assert_int_equal(info.st_mode & 0777, expected);
}

TEST(nothing_becomes_more_widely_readable)
{
    umask(022);
    write_sharded_model();
    assert_shell("chmod 600 in/tokenizer.json in/" INDEX " && chmod 750 in");
    assert_io_ok(run("in", NULL));
    assert_mode("out", 0750);
    assert_mode("out/tokenizer.json", 0600);
    assert_mode("out/" INDEX, 0600);
    assert_mode("out/config.json", 0640);
    assert_mode("out/" SHARD_1, 0640);

    /* What the user has made private stays so when it is replaced. */
    assert_shell("chmod 700 out && chmod 600 out/config.json && chmod 600 in/" SHARD_3);
    assert_io_ok(quantize("in", "out", FP4_NVFP4, 0, &(fp4_model_options){.overwrite = true}));
    assert_mode("out", 0700);
    assert_mode("out/config.json", 0600);
    assert_mode("out/" SHARD_1, 0600);
}

TEST(configs_are_read_as_programs_save_them)
{
    write_sharded_model();
    write_text("in/config.json", "\xEF\xBB\xBF{\r\n\"n\": 1000000000000000019884624838656}");
    assert_shell("(printf '\\357\\273\\277'; cat in/" INDEX ") > index && mv index in/" INDEX);
    assert_io_ok(quantize("in", "out", FP4_NVFP4, FP4_LAYOUT_MODELOPT, NULL));
    assert_shell("head -c 1 out/config.json | grep -q '{' && "
                 "grep -q '\"n\": 1000000000000000019884624838656,' out/config.json");
    assert_json_file(
        "out/hf_quant_config.json", "producer/version",
        text_of("'libfp4 %d.%d.%d'", FP4_VERSION_MAJOR, FP4_VERSION_MINOR, FP4_VERSION_PATCH));
    assert_io_ok(try_open("out"));

    write_file("in/config.json", "\xFF\xFE{\0}\0", 6);
    assert_refused(try_open("in"), FP4_ERROR_BAD_FILE, "config.json is in UTF-16");
}

/* Lists the files that the output has beyond those of the plain model. */
static void assert_extra_files(const char *expected)
{
    assert_shell("names=$(echo $(cd out && find * -type f | grep -vx -e 'model[-.].*' "
                 "-e config.json -e tokenizer.json | LC_ALL=C sort)); "
                 "test \"$names\" = '%s' || ! echo \"$names\"",
                 expected);
}

TEST(a_mere_mention_or_likeness_copies_nothing)
{
    write_sharded_model();
    assert_shell(
        "cd in && touch a.txt b.txt c.txt d.txt e.txt train.py LICENSE_KEY.txt LICENSE-server.key "
        "tokenizer.model.v1.bak tokenizer.model.v7m1 license.txt LICENCE.txt LICENSE-MODEL COPYING "
        "readme.md");
    write_text("in/tokenizer_config.json",
               "{\"auto_map\": [\"tokenizing.T\"], \"by\": \"train.py\"}");
    write_text("in/tokenizing.py", "# VOCAB_FILES_NAMES = {'v': 'a.txt'}; from .train import x\n"
                                   "vocab_files_names: dict = {\r\n"
                                   "    'b.txt': 'c.txt',  # was 'd.txt'\n"
                                   "}\n"
                                   "log = open('e.txt')\n");
    assert_io_ok(run("in", NULL));
    assert_extra_files("COPYING LICENCE.txt LICENSE-MODEL c.txt license.txt readme.md "
                       "tokenizer.model.v7m1 tokenizer_config.json tokenizing.py");
}

TEST(references_lead_into_folders)
{
    write_sharded_model();
    assert_shell(
        "touch outside.py && cd in && mkdir -p pkg sub heads/pool && touch a.py b.py c.py d.py "
        "e.py alias.py pkg/g.py pkg/h.py sub/x.py tokenizer.4.0.0.json "
        "heads/config.json heads/pool/config.json heads/pool/notes "
        "heads/pool/" SHARD_1 " heads/pool/" SHARD_1 ".bak");
    write_text("in/config.json", "{\"auto_map\":\n{\"AutoModel\": \"net.Net\"}}");
    write_text("in/net.py", "from . import a, b as alias\nfrom . import (\n c, # and\n d,\n)\n"
                            "from .pkg import G\nfrom .sub.c import C\nfrom ..outside import x\n");
    write_text("in/pkg/__init__.py", "from .g import G");
    write_text("in/sub/c.py", "from ..e \\\n import E");
    write_text("in/tokenizer_config.json",
               "{\"fast_tokenizer_files\": [\"tokenizer.4.0.0.json\"]}");
    write_text("in/modules.json", "[{\"path\": \"\"}, {\"path\": \"heads/pool\"}]");
    assert_io_ok(run("in", NULL));
    assert_extra_files(
        "a.py b.py c.py d.py e.py heads/pool/config.json heads/pool/" SHARD_1
        " modules.json net.py "
        "pkg/__init__.py pkg/g.py sub/c.py tokenizer.4.0.0.json tokenizer_config.json");
    assert_matches(
        notes,
        ": alias.py, heads/config.json, heads/pool/*.bak, heads/pool/notes, pkg/h.py, sub/x.py\n");
}

TEST(the_user_may_ask_for_what_the_note_prints)
{
    write_sharded_model();
    assert_shell("touch key && cd in && mkdir a b && touch a/1 b/2 b/3 && ln -s ../../key b/4");
    assert_io_ok(run("in", (const char *[]){"a/", "b/2", "b/4", NULL}));
    assert_extra_files("a/1 b/2 b/4");
    assert_refused(run("in", (const char *[]){"../key", NULL}), FP4_ERROR_BAD_REQUEST,
                   "matches nothing");
}

TEST(a_tree_of_links_is_whole)
{
    write_sharded_model();
    write_text("in/modules.json", "[{\"path\": \"1_Pooling\"}]");
    assert_shell(
        "mkdir in/1_Pooling && echo {} > in/1_Pooling/config.json && cp -rs \"$PWD\"/in links");
    assert_io_ok(quantize("in", "plain", FP4_NVFP4, 0, NULL));
    assert_io_ok(run("links", NULL));
    assert_shell("diff -r plain out");
}

TEST(the_folders_above_a_source_guard_the_output_too)
{
    umask(022);
    write_sharded_model();
    assert_shell("chmod 700 . && mkdir links && ln -s \"$PWD\"/in/* links");
    assert_io_ok(run("in/" SHARD_1, NULL));
    assert_mode("out", 0644);

    assert_shell("chmod 700 in");
    assert_io_ok(run("in/" SHARD_1, NULL));
    assert_mode("out", 0600);
    assert_io_ok(run("links", NULL));
    assert_mode("out/" SHARD_1, 0600);
    assert_mode("out/tokenizer.json", 0600);

    /* The group's members are shut out, and the output may get another group. */
    assert_shell("chmod 711 in && chmod 604 in/" SHARD_1);
    assert_io_ok(run("in/" SHARD_1, NULL));
    assert_mode("out", 0600);
}

/* Sets the list user::rwx user:1234:RIGHTS group::r-x mask::r-x other::r-x. */
static void set_access_list(const char *path, const char *kind, uint8_t rights)
{
    const uint8_t entries[][8] = {
        {1, 0, 7}, {2, 0, rights, 0, 210, 4}, {4, 0, 5}, {16, 0, 5}, {32, 0, 5}};
    uint8_t list[4 + sizeof entries] = {2};

    memcpy(list + 4, entries, sizeof entries);
    if (setxattr(path, kind, list, sizeof list, 0) != 0)
        skip();
}

TEST(access_control_lists_let_nobody_in)
{
    umask(022);
    write_sharded_model();
    set_access_list("in/" SHARD_1, "system.posix_acl_access", 0);
    assert_io_ok(run("in/" SHARD_1, NULL));
    assert_mode("out", 0600);
    set_access_list("in/" SHARD_1, "system.posix_acl_access", 5);
    assert_io_ok(run("in/" SHARD_1, NULL));
    assert_mode("out", 0644);

    set_access_list(".", "system.posix_acl_default", 5);
    assert_shell("chmod 640 in/" SHARD_2);
    assert_io_ok(run("in/" SHARD_2, NULL));
    assert_mode("out", 0640);
    assert_true(getxattr("out", "system.posix_acl_access", NULL, 0) < 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(what_no_loader_reads_is_left_out_and_named),
        scratch_test(what_the_models_files_name_comes_along),
        scratch_test(the_user_may_ask_for_more),
        scratch_test(links_are_followed_only_within_the_model),
        scratch_test(a_model_in_hugging_faces_cache_is_whole),
        scratch_test(nothing_becomes_more_widely_readable),
        scratch_test(configs_are_read_as_programs_save_them),
        scratch_test(a_mere_mention_or_likeness_copies_nothing),
        scratch_test(references_lead_into_folders),
        scratch_test(the_user_may_ask_for_what_the_note_prints),
        scratch_test(a_tree_of_links_is_whole),
        scratch_test(the_folders_above_a_source_guard_the_output_too),
        scratch_test(access_control_lists_let_nobody_in),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
