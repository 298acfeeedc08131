# The launchers. Each is one whole script, with paths.sh copied in.
bin_SCRIPTS = weft-run weft-mpirun weft-oshrun
MOSTLYCLEANFILES = $(bin_SCRIPTS)
launch = $(top_srcdir)/src/tools/launch
EXTRA_DIST += src/tools/launch/mpirun.sh src/tools/launch/paths.sh src/tools/launch/run.sh

weft-run: $(launch)/run.sh
weft-mpirun weft-oshrun: $(launch)/mpirun.sh
$(bin_SCRIPTS): $(launch)/paths.sh Makefile
	$(AM_V_GEN)kind=$$(echo $@ | sed 's/weft-//') && \
	sed -e '/^\. paths\.sh$$/{r $(launch)/paths.sh' -e 'd;}' \
	    $(launch)/$$(echo $$kind | sed s/oshrun/mpirun/).sh | \
	sed -e '/^# shellcheck/d' -e "s|@kind[@]|$$kind|" -e 's|@ucpdir[@]|$(pkglibdir)/ucp|' \
	    -e 's|@providerdir[@]|$(libdir)/libfabric|' >$@.new
	$(AM_V_at)chmod +x $@.new && mv $@.new $@
