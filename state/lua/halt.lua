#!lua flags=allow-oom
-- End runs and their descendants at once, whatever they are doing, because they are to be erased. Nothing is undone,
-- and no notice is sent.
-- In:  runs
-- Out: nothing
--include stopping
local function halt(run)
  if not run or run.status then return end
  for _, id in ipairs(redis.call('SMEMBERS', key.children .. run.id)) do halt(peek_run(id)) end
  for _, id in ipairs(redis.call('HKEYS', key.steps .. run.id)) do
    local step = load_step(run.id, id)
    pcall(revoke, step, run)
    step = load_step(run.id, id)
    -- It may have acted, so its business key must not let another call through.
    if step.effect and (step.cut or step.place == 'running' and not step.mode) then
      redis.call('HSET', key.effect .. step.effect, 'erased', 1)
    end
    leave(step)
    delete_step(step)
    step.cut = nil
    settle_effect(step)
  end
  if run.turn == 'inbox' then redis.call('LREM', key.inbox .. run.session, 1, run.id) end
  if run.turn == 'active' then pass_session_on(run.session) end
  run.status, run.cause, run.ended, run.turn, run.stop = 'cancelled', 'erased', now, nil, nil
  save_run(run)
  pcall(record, run, {type = 'ended', status = run.status})
  redis.call('ZREM', key.active, run.id)
  redis.call('ZREM', key.deadlines, run.id)
  redis.call('DEL', key.children .. run.id)
  if run.batch then redis.call('HINCRBY', key.batch_counts .. run.batch, 'cancelled', 1) end
  announce(key.changed .. run.id)
end

for _, id in ipairs(args.runs) do halt(peek_run(id)) end
