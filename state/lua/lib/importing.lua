-- Whether a session of an export can be stored here. The arguments are session, export (its id), runs (each with id and
-- an optional key) and effects.
--include records
-- 'imported' (from this very export), or what is taken: 'session', 'effect', or a run's id.
local function obstacle()
  local session = args.session
  if redis.call('HGET', key.about .. session, 'imported') == args.export then return 'imported' end
  if redis.call('EXISTS', key.about .. session, key.journal .. session, key.signals .. session) > 0 then return 'session' end
  for _, run in ipairs(args.runs) do
    if peek_run(run.id) or archived_run(run.id) or run.key and redis.call('EXISTS', key.key .. run.key) == 1 then
      return run.id
    end
  end
  for _, effect in ipairs(args.effects) do
    -- Putting back what was erased is no conflict.
    if redis.call('HLEN', key.effect .. effect) > redis.call('HEXISTS', key.effect .. effect, 'erased') then return 'effect' end
  end
  return 'ok'
end
