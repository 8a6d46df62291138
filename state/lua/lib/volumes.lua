-- A session's trees of files. A change has volume (its name), base (the entry that it was made from), whole (it holds
-- the whole tree), and the payloads change and summary.
--include journal

local function head_of_volume(session, volume)
  return redis.call('HGET', key.about .. session, 'files:' .. volume) or ''
end

local function is_stale(session, edit)
  return head_of_volume(session, edit.volume) ~= edit.base
end

local function write_files(run, step_id)
  for _, edit in ipairs(args.files or {}) do
    local event = {type = 'files', volume = edit.volume, step = step_id, previous = not edit.whole and edit.base or nil}
    local entry = record(run, event, keep(run.session, edit.change), keep(run.session, edit.summary))
    redis.call('HSET', key.about .. run.session, 'files:' .. edit.volume, entry)
  end
end
