cores: all
keep-going: true
scheduler: greedy
# brainprep holds its own lock, which a killed run releases, and keeps its own records of what is done.
nolock: true
drop-metadata: true
