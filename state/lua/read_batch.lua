#!lua flags=no-writes
-- A batch's counts, and a page of its runs in the order in which they ended.
-- In:  batch, offset
-- Out: {runs in all, {done, failed, cancelled}, ids}
return {redis.call('ZCARD', key.batch .. args.batch),
  redis.call('HMGET', key.batch_counts .. args.batch, 'done', 'failed', 'cancelled'),
  redis.call('LRANGE', key.batch_ended .. args.batch, args.offset, args.offset + 99)}
