-- An input that steers waits in line like any other. If the active run starts another round first, it joins that run.
--include turns

local function steer(run)
  local host = load_run(redis.call('GET', key.session .. run.session) or '')
  if not host or host.id == run.id or host.handler ~= run.handler or host.owner ~= run.owner then return end
  host.steered = host.steered or {}
  table.insert(host.steered, run.id)
  save_run(host)
end

local function absorb_steering(host)
  for _, id in ipairs(host.steered) do
    local run = load_run(id)
    local step = run and run.turn == 'inbox' and load_step(id, '1')
    if step and step.attempt == 0 then
      run.last = record(run, {type = 'joined', into = host.id}, (select(2, read_entry(run.session, run.first))))
      delete_step(step)
      redis.call('LREM', key.inbox .. run.session, 1, id)
      redis.call('ZREM', key.active, id)
      redis.call('ZREM', key.deadlines, id)
      run.status, run.ended, run.turn, run.joined = 'done', now, nil, host.id
      save_run(run)
      announce(key.changed .. id)
    end
  end
  host.steered = nil
  save_run(host)
end
