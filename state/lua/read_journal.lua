#!lua flags=no-writes
-- One page of a session's journal.
-- In:  session, since (an entry's id, which is included, or '-'); optional count, last (an entry's id), and whole
--      (also load the large results that have an excerpt)
-- Out: {1 if there may be more, entries}, where an entry is {id, run, event, data, extra}
--include pages
return {journal_page(args.session, args.since, args.whole, args.count, args.last)}
