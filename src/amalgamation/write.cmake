# Joins the core into OUT/fp4.h and OUT/fp4.c. It is given SOURCE, OUT, VERSION and the core's FILES.
#
# In one translation unit the files' private names would clash, and so would those of the kernels,
# which are compiled once for each instruction set. So each file stands between macros that give
# its private names a prefix, and its own macros end with it. The macros would rename a member of a
# shared struct too, so no static function may have the name of a member that its file uses.
#
# A header is shared if it and all that it includes declare only names that start with fp4_. Those
# come first, once. Any other header is copied into each file that includes it.
cmake_minimum_required(VERSION 3.21)

set(word "[A-Za-z_][A-Za-z0-9_]*")
set(include_line "#include (\"|<fp4/)([^\">]+)[\">]")

# Sets `text` to a file's text, and `includes` to the paths of those of ours that it includes.
function(read_source path)
    file(READ ${SOURCE}/${path} text)
    string(REGEX MATCHALL "${include_line}" includes "${text}")
    list(TRANSFORM includes REPLACE "#include \"(.*)\"" "src/\\1")
    list(TRANSFORM includes REPLACE "#include <(.*)>" "include/\\1")
    set(text "${text}" PARENT_SCOPE)
    set(includes ${includes} PARENT_SCOPE)
endfunction()

# Sets `names` to what `text` declares at file scope, other than fp4_ names and macros. It relies on
# clang-format, which starts such declarations in the first column.
function(find_private_names text)
    string(REGEX REPLACE "/\\*([^*]|\\*+[^*/])*\\*+/" "" text "\n${text}")
    string(REGEX REPLACE "(__attribute__\\(\\([^)]*\\)\\)|_Alignas\\([^)]*\\)) ?" "" text "${text}")
    string(REGEX REPLACE "[][;]" "," text "${text}") # Lists cannot hold these.

    string(REGEX MATCHALL "\n(static|typedef|FP4_INLINE|FP4_NOINLINE|}) [^\n(,={]*" names "${text}")
    string(REGEX MATCHALL "\n(typedef |static const )?(struct|enum) ${word} {" tags "${text}")
    list(APPEND names ${tags})
    list(TRANSFORM names REPLACE ".*[ *](${word}) *{?$" "\\1")

    string(REGEX MATCHALL "\n(typedef )?enum [^{\n]*{[^}]*}" enums "${text}")
    string(REGEX MATCHALL "\n    ${word}" enumerators "${enums}")
    list(TRANSFORM enumerators STRIP)
    list(APPEND names ${enumerators})

    list(FILTER names INCLUDE REGEX "^${word}$")
    list(FILTER names EXCLUDE REGEX "^(fp4_|FP4_|struct$|enum$)")
    list(REMOVE_DUPLICATES names)
    set(names ${names} PARENT_SCOPE)
endfunction()

# Adds a header to the list `shared` or to the list `private`, after all that it includes.
function(classify path)
    if(path IN_LIST shared OR path IN_LIST private)
        return()
    endif()
    read_source(${path})
    find_private_names("${text}")
    set(kind shared)
    if(names OR NOT path MATCHES "\\.h$")
        set(kind private)
    endif()
    foreach(header ${includes})
        classify(${header})
        if(header IN_LIST private)
            set(kind private)
        endif()
    endforeach()
    list(APPEND ${kind} ${path})
    set(shared ${shared} PARENT_SCOPE)
    set(private ${private} PARENT_SCOPE)
endfunction()

# Sets `text` to a file with its includes filled in, but for those that are in the list `seen`.
function(expand path)
    list(APPEND seen ${path})
    read_source(${path})
    set(whole "${text}")
    foreach(header ${includes})
        set(text "")
        if(NOT header IN_LIST seen)
            expand(${header})
        endif()
        string(REGEX REPLACE "^src/(.*)" "#include \"\\1\"\n" line ${header})
        string(REGEX REPLACE "^include/(.*)" "#include <\\1>\n" line "${line}")
        string(REPLACE "${line}" "${text}" whole "${whole}")
    endforeach()
    if(whole MATCHES "${include_line}")
        message(FATAL_ERROR "${path} must have nothing else on the line of ${CMAKE_MATCH_0}")
    endif()
    set(text "/* ---- ${path} ---- */\n${whole}" PARENT_SCOPE)
    set(seen ${seen} PARENT_SCOPE)
endfunction()

# Appends a source file to `sources`, with its private names kept apart.
function(append_source path)
    expand(${path})
    find_private_names("${text}")
    string(REGEX MATCHALL "\n#define ${word}" macros "${text}")
    list(TRANSFORM macros REPLACE "\n#define " "")
    list(REMOVE_DUPLICATES macros)

    string(REGEX REPLACE "^src/(kernel/isa/)?(.*)\\.c$" "\\2" prefix ${path})
    string(MAKE_C_IDENTIFIER ${prefix} prefix)
    list(TRANSFORM names REPLACE "(.+)" "#define \\1 ${prefix}_\\1\n" OUTPUT_VARIABLE before)
    list(APPEND names ${macros})
    list(TRANSFORM names REPLACE "(.+)" "#undef \\1\n" OUTPUT_VARIABLE after)
    string(CONCAT before ${before})
    string(CONCAT after ${after})
    set(sources "${sources}\n${before}${text}${after}" PARENT_SCOPE)
endfunction()

file(READ ${SOURCE}/LICENSE license)
set(seen "")
expand(include/fp4/fp4.h)
set(public_headers "${text}")
configure_file(${CMAKE_CURRENT_LIST_DIR}/fp4.h.in ${OUT}/fp4.h @ONLY)

expand(src/base/compiler.h)
set(compiler_header "${text}")
expand(src/base/architecture.h)
string(APPEND compiler_header "${text}")

set(shared ${seen})
set(private "")
list(TRANSFORM FILES PREPEND src/)
foreach(path ${FILES})
    classify(${path})
endforeach()
foreach(path ${shared})
    if(NOT path IN_LIST seen)
        expand(${path})
        # These define what the template's own pragmas need, and may not stand under them.
        if(path MATCHES "target\\.h$")
            string(APPEND compiler_header "${text}")
        else()
            string(APPEND shared_headers "${text}")
        endif()
    endif()
endforeach()
foreach(path ${FILES})
    append_source(${path})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/fp4.c.in ${OUT}/fp4.c @ONLY)
