#!lua
-- Accept an input: journal it, and queue, delay or line up its first step. A full Redis refuses it whole.
-- In:  the input (see lib/submission); optional key, busy ('steer' or 'reject') and scope (see lib/scope)
-- Out: the id and the fingerprint of the run that stands for the input. It is an earlier run if the key, or
--      this very call, was seen before. Or else {'busy'} or {'foreign'} (the session is another's).
--include submission
--include shrink
--include steering
--include scope
local earlier = earlier_submission()
if earlier then return earlier end
need_known_format(args.session)
if args.owner and (redis.call('HGET', key.about .. args.session, 'owner') or args.owner) ~= args.owner then
  return {'foreign'}
end
if args.scope and redis.call('EXISTS', key.about .. args.session, key.journal .. args.session, key.signals .. args.session) > 0
  and not session_in_scope(args.session) then return {'foreign'} end
if args.busy == 'reject' and redis.call('EXISTS', key.session .. args.session) == 1 then return {'busy'} end

if accept_submission() then shrink_journal(args.session) end
if args.busy == 'steer' then steer(load_run(args.run)) end
if args.key then redis.call('SET', key.key .. args.key, args.run) end
return {args.run, args.fingerprint}
