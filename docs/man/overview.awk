# Turns docs/overview.md into weft(7). It knows headings, paragraphs, lists, emphasis and links.

function styled(text, mark, font) {
    while (sub(mark, "\\f" font, text))
        sub(mark, "\\fR", text)
    return text
}

function prose(text, label) {
    gsub(/\\/, "\\e", text)
    while (match(text, /\[[^]]*\]\([^)]*\)/)) {
        label = substr(text, RSTART + 1, RLENGTH - 1)
        sub(/\]\(/, " (", label)
        text = substr(text, 1, RSTART - 1) label substr(text, RSTART + RLENGTH)
    }
    gsub(/-/, "\\-", text)
    gsub(/\*\*`|`\*\*|\*\*/, "`", text)
    return "\\&" styled(styled(text, "`", "B"), "\\*", "I")
}

/^# / {
    printf ".TH weft 7 \"\" \"Weft %s\"\n.ad l\n.nh\n.SH NAME\n", version
    print "weft \\- a communication library for MPI and HPC middleware\n.SH DESCRIPTION"
    next
}

/^## / {
    print ".SH " toupper(substr($0, 4))
    gap = in_text = 0
    next
}

/^$/ {
    gap = in_text
    next
}

match($0, /^- \*\*[^*]*\*\*: /) {
    rest = substr($0, RLENGTH + 1)
    print ".TP\n" prose(substr($0, 3, RLENGTH - 4))
    $0 = rest
    gap = 0
}

sub(/^- /, "") {
    print ".IP \\(bu 2"
    gap = 0
}

{
    sub(/^ +/, "")
    print (gap ? ".PP\n" : "") prose($0)
    gap = 0
    in_text = 1
}

END {
    print ".SH SEE ALSO\n.BR weft_open (3),\n.BR weft\\-info (1),\n.BR weft\\-perf (1)"
    printf ".PP\nThe tutorial and the rest of the manual are in\n.IR %s .\n", docdir
}
