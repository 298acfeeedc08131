# Turns a command's --help into its manual page. The summary is the sentence after the usage lines.
{
    gsub(/\\/, "\\e")
    gsub(/-/, "\\-")
}

!described && /^(Usage:|  )/ {
    sub(/^(Usage:)? +/, "")
    synopsis = synopsis "\\&" $0 "\n"
    next
}

!described && /./ {
    described = 1
    summary = tolower(substr($0, 1, 1)) substr($0, 2)
    sub(/[.,:;]( .*)?$/, "", summary)
}

described {
    text = text "\\&" $0 "\n"
}

END {
    if (synopsis == "" || !described)
        exit 1
    printf ".TH %s 1 \"\" \"Weft %s\"\n.SH NAME\n%s \\- %s\n", name, version, name, summary
    printf ".SH SYNOPSIS\n.nf\n%s.fi\n.SH DESCRIPTION\n.nf\n%s.fi\n", synopsis, text
    print ".SH SEE ALSO\n.BR weft (7),\n.BR weft_open (3)"
}
