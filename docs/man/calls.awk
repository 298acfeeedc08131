# Writes a manual page into `folder` for each call that the public headers declare.
#
# A page has the comment above the call, that of its section, and the types that it names. A call
# without a comment gets a warning, and no page.

function roff(text) {
    gsub(/\\/, "\\e", text)
    gsub(/-/, "\\-", text)
    gsub(/\n\./, "\n .", text)
    return text
}

function prose(text) {
    text = roff(text)
    while (sub(/`/, "\\fI", text))
        sub(/`/, "\\fR", text)
    gsub(/\n\n/, "\n.PP\n", text)
    return text
}

function strip(text) {
    gsub(/^\/\*[ \n]*(\* )?|[ \n]*\*\/\n$/, "", text)
    gsub(/\n \* ?/, "\n", text)
    return text
}

function summary(text) {
    gsub(/\n/, " ", text)
    gsub(/`/, "", text)
    sub(/[.;:]( .*)?$/, "", text)
    return text ~ /^.[a-z ]/ ? tolower(substr(text, 1, 1)) substr(text, 2) : text
}

function take_call(text, name) {
    match(text, /weft_[a-z0-9_]+\(/)
    name = substr(text, RSTART, RLENGTH - 1)
    if (comment == "") {
        print FILENAME ": " name " has no comment to make its manual page of" >"/dev/stderr"
        return
    }
    if (comes_before != "")
        names[comes_before] = names[comes_before] "|" name "\\("
    comes_before = ""
    calls[++call_count] = name
    declaration[name] = text
    about[name] = strip(comment)
    section_of[name] = section
    header_of[name] = FILENAME
    sub(/.*include\//, "", header_of[name])
}

# An enum without a name is known by its constants, and belongs to the call that follows it.
function take_type(text) {
    types[++type_count] = comment text
    if (match(text, /\n\} weft_[a-z0-9_]+_t;/)) {
        names[type_count] = substr(text, RSTART + 3, RLENGTH - 4)
    } else if (match(text, /^struct weft_[a-z0-9_]+ \{/)) {
        text = substr(text, 1, RLENGTH - 2)
        sub(/.* /, "", text)
        names[type_count] = text "_t"
    } else if (match(text, /\(\*weft_[a-z0-9_]+_t\)/)) {
        names[type_count] = substr(text, RSTART + 2, RLENGTH - 3)
    } else {
        comes_before = type_count
        sub(/\{ /, "{\n    ", text)
        while (match(text, /\n    WEFT_[A-Z0-9_]+/)) {
            name = substr(text, RSTART + 5, RLENGTH - 5)
            text = substr(text, RSTART + RLENGTH)
            names[type_count] = names[type_count] (names[type_count] ? "|" : "") name
            if (sub(/_[A-Z0-9]+$/, "_\\*", name) && name != "WEFT_\\*")
                names[type_count] = names[type_count] "|" name
        }
    }
}

function print_types(name, page, wanted, shown, round, i, text) {
    wanted = declaration[name] about[name] (declaration[name] ~ /flags/ ? notes[section_of[name]] : "")
    for (round = 0; round < 4; round++)
        for (i = 1; i <= type_count; i++)
            if (!(i in shown) && wanted ~ "(" names[i] ")") {
                shown[i]
                if (names[i] != "weft_op_t")
                    wanted = wanted types[i]
            }
    for (i = 1; i <= type_count; i++)
        if (i in shown)
            text = text (text ? "\n" : "") types[i]
    if (text)
        printf ".SH TYPES\n.nf\n%s\n.fi\n", roff(substr(text, 1, length(text) - 1)) >page
}

function print_page(name, page, i) {
    page = folder "/" name ".3"
    printf ".TH %s 3 \"\" \"Weft %s\"\n.ad l\n.nh\n", name, version >page
    printf ".SH NAME\n%s \\- %s\n", name, roff(summary(about[name])) >page
    printf ".SH SYNOPSIS\n.nf\n#include <%s>\n\n%s\n.fi\n", header_of[name],
        roff(substr(declaration[name], 1, length(declaration[name]) - 1)) >page
    printf ".SH DESCRIPTION\n%s\n", prose(about[name]) >page
    if (notes[section_of[name]] != "")
        printf ".PP\n%s\n", prose(notes[section_of[name]]) >page
    print_types(name, page)
    printf ".SH CONVENTIONS\n%s\n.SH SEE ALSO\n", prose(preface[header_of[name]]) >page
    for (i = 1; i <= call_count; i++)
        if (calls[i] != name && section_of[calls[i]] == section_of[name])
            printf ".BR %s (3),\n", calls[i] >page
    print ".BR weft (7),\n.BR weft\\-info (1)" >page
    close(page)
}

FNR == 1 {
    section++
    first = 1
    comes_before = ""
}

/^\/\*/ && statement == "" {
    comment = ""
    in_comment = 1
}

in_comment {
    comment = comment $0 "\n"
    in_comment = $0 !~ /\*\//
    if (!in_comment && first) {
        name = FILENAME
        sub(/.*include\//, "", name)
        preface[name] = strip(comment)
        first = 0
    } else if (!in_comment && comment ~ /----/) {
        name = strip(comment)
        sub(/^---- /, "", name)
        sub(/\.? ----/, ".", name)
        comes_before = ""
        notes[++section] = name ~ /[\n:]|\. / ? name : ""
    }
    next
}

# Macros and inline functions get no page.
statement == "" && (/^(#|extern|}|$|static inline)/ || in_macro || in_function) {
    in_macro = /\\$/
    in_function = /^static inline/ || (in_function && $0 != "}")
    comment = ""
    next
}

{
    statement = statement $0 "\n"
    depth += gsub(/\{/, "{") - gsub(/\}/, "}")
    if (depth || $0 !~ /;( *\/\*.*)?$/)
        next
    if (statement ~ /^typedef struct [a-z0-9_]+ [a-z0-9_]+;/) {
        statement = ""
        next
    }
    if (statement ~ /^(typedef|enum|struct [a-z0-9_]+ \{)/)
        take_type(statement)
    else
        take_call(statement)
    statement = comment = ""
}

END {
    for (each = 1; each <= call_count; each++)
        print_page(calls[each])
}
