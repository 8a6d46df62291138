#!lua flags=allow-oom
-- Delete a session whose runs have all ended, unless it has changed since it was read.
-- In:  session, head, runs (each with id, and what is known of handler, status, owner, batch and key), effects
-- Out: {'changed'} | {'ok', the move that settles its rows in the archive}
--include turns
--include moves
--include forks
local session = args.session
if head_of(session) ~= args.head and head_of(session) ~= '' then return {'changed'} end

local function leave_batch(run)
  if redis.call('ZREM', key.batch .. run.batch, run.id) == 1 then
    redis.call('HINCRBY', key.batch_counts .. run.batch, run.status, -1)
  end
  if redis.call('EXISTS', key.batch .. run.batch) == 0 then
    redis.call('UNLINK', key.batch_counts .. run.batch, key.batch_ended .. run.batch)
  end
  announce(key.changed .. run.batch)
end

for _, run in ipairs(args.runs) do
  local id = run.id
  for _, step in ipairs(redis.call('HKEYS', key.steps .. id)) do redis.call('UNLINK', key.inner .. id .. ':' .. step) end
  redis.call('UNLINK', key.run .. id, key.steps .. id, key.undo .. id, key.children .. id, key.halted .. id,
    key.attention .. id, key.signals .. id, key.listeners .. id, key.doc_waiters .. id)
  -- A run whose record is damaged could not be halted.
  redis.call('ZREM', key.active, id)
  if run.batch then leave_batch(run) end
  for _, index in ipairs(indexes_of(run)) do redis.call('ZREM', index, id) end
  for _, status in ipairs({'failed', 'cancelled'}) do redis.call('ZREM', key.runs_by .. 'status:' .. status, id) end
  redis.call('HDEL', key.archived_runs, id)
  if run.key and redis.call('GET', key.key .. run.key) == id then redis.call('DEL', key.key .. run.key) end
end
-- What is left of a business key is its hash, which still keeps the effect from happening twice.
for _, effect in ipairs(args.effects) do
  if redis.call('HGET', key.effect .. effect, 'session') == session then
    redis.call('HDEL', key.effect .. effect, 'session', 'entry')
    redis.call('HSET', key.effect .. effect, 'erased', 1)
  end
end
for _, list in ipairs(lists_of_fork(session)) do redis.call('SREM', list, session) end
local whole_of = redis.call('HGET', key.about .. session, 'part_of')
if whole_of then redis.call('SREM', key.derived .. whole_of, session) end
redis.call('UNLINK', key.journal .. session, key.values .. session, key.docs .. session, key.about .. session,
  key.session .. session, key.inbox .. session, key.signals .. session, key.signal_keys .. session,
  key.writers .. session, key.streaming .. session, key.forks .. session, key.derived .. session,
  key.staged .. session, key.staged .. session .. ':keys')
wake_those_who_wanted(session)
return {'ok', meta[7] and note_move(session, 0, new_version()) or nil}
