# The manual pages, which are made from the headers, each command's --help and the overview.
EXTRA_DIST += docs/man/calls.awk docs/man/overview.awk docs/man/tool.awk

top_pages = README.md CHANGELOG.md
public_headers = $(weftinclude_HEADERS) $(wefttlinclude_HEADERS)

man/calls.stamp: $(public_headers) docs/man/calls.awk
	$(AM_V_GEN)rm -rf man/man3 && $(MKDIR_P) man/man3 && \
	$(AWK) -v folder=man/man3 -v version=$(VERSION) -f $(srcdir)/docs/man/calls.awk \
	    $$(for header in $(public_headers); do echo $(srcdir)/$$header; done) && touch $@

man/tools.stamp: $(bin_PROGRAMS) $(bin_SCRIPTS) docs/man/tool.awk
	$(AM_V_GEN)rm -rf man/man1 && $(MKDIR_P) man/man1 && \
	for tool in $(bin_PROGRAMS) $(bin_SCRIPTS); do \
	    ./$$tool --help | $(AWK) -v name=$$tool -v version=$(VERSION) \
	        -f $(srcdir)/docs/man/tool.awk >man/man1/$$tool.1 || exit; \
	done && touch $@

man/man7/weft.7: docs/overview.md docs/man/overview.awk Makefile
	$(AM_V_GEN)$(MKDIR_P) man/man7 && \
	$(AWK) -v version=$(VERSION) -v docdir='$(docdir)' -f $(srcdir)/docs/man/overview.awk \
	    $(srcdir)/docs/overview.md >man/weft.new && mv man/weft.new $@

man_stamps = man/calls.stamp man/man7/weft.7
if RUNS_HERE
man_stamps += man/tools.stamp
endif

all-local: $(man_stamps)

install-data-local: $(man_stamps)
	for section in $$(cd man && echo man?); do \
	    $(MKDIR_P) '$(DESTDIR)$(mandir)'/$$section && \
	    $(INSTALL_DATA) man/$$section/* '$(DESTDIR)$(mandir)'/$$section || exit; \
	done
	$(MKDIR_P) man/docs '$(DESTDIR)$(docdir)/examples/component'
	for page in $$(cd $(srcdir)/docs && echo *.md *.svg); do \
	    sed 's|](\.\./include/|]($(includedir)/|; s|](\.\./|](|g' \
	        $(srcdir)/docs/$$page >man/docs/$$page || exit; \
	done
	for page in $(top_pages); do \
	    sed 's|](include/|]($(includedir)/|g; s|](docs/|](|g' \
	        $(srcdir)/$$page >man/docs/$$page || exit; \
	done
	$(INSTALL_DATA) man/docs/* '$(DESTDIR)$(docdir)' && rm -r man/docs
	$(INSTALL_DATA) $(srcdir)/examples/*.[ch] '$(DESTDIR)$(docdir)/examples'
	$(INSTALL_DATA) $(srcdir)/examples/component/*.c '$(DESTDIR)$(docdir)/examples/component'

uninstall-local:
	for page in $$(cd man && echo man?/*); do rm -f '$(DESTDIR)$(mandir)'/$$page; done
	for page in $$(cd $(srcdir)/docs && echo *.md *.svg) $(top_pages); do \
	    rm -f '$(DESTDIR)$(docdir)'/$$page; \
	done
	rm -rf '$(DESTDIR)$(docdir)/examples'

clean-local:
	rm -rf man

dist-hook:
	cp -p $(srcdir)/docs/*.md $(srcdir)/docs/*.svg $(distdir)/docs
