#!lua flags=allow-oom
-- Give a staged session's keys their own names, and list its runs. Its unfinished ones are not started yet.
-- In:  see lib/importing; token, and names (of the staged keys)
-- Out: 'ok' | 'expired' (what was staged is gone) | the obstacle
--include importing
--include turns
--include forks
local found = obstacle()
if found ~= 'ok' then return found end
local staged = key.staged .. args.token .. ':'
for _, name in ipairs(args.names) do
  if redis.call('EXISTS', staged .. name) == 0 then return 'expired' end
end

for _, name in ipairs(args.names) do
  redis.call('RENAME', staged .. name, PREFIX .. name)
  redis.call('PERSIST', PREFIX .. name)
end
redis.call('HSET', key.about .. args.session, 'imported', args.export)
list_fork(args.session)
for _, listed in ipairs(args.runs) do
  local run = peek_run(listed.id)
  for _, index in ipairs(indexes_of(run)) do redis.call('ZADD', index, run.accepted, run.id) end
  if run.key then redis.call('SET', key.key .. run.key, run.id) end
  if run.turn == 'active' then redis.call('SET', key.session .. run.session, run.id) end
  if not run.status then
    run.importing = true
    save_run(run)
  elseif run.status ~= 'done' then
    redis.call('ZADD', key.runs_by .. 'status:' .. run.status, run.accepted, run.id)
  end
  if run.status and run.batch then
    redis.call('HINCRBY', key.batch_counts .. run.batch, run.status, 1)
    redis.call('RPUSH', key.batch_ended .. run.batch, run.id)
  end
end
return 'ok'
