-- The views of what was said. They are apart from views.sql, as their texts are loaded only when needed.

-- One row per turn of each episode whose transcript was kept. Join it with `episodes` on step and episode.
--   turn: Its number, from 1.
--   speaker: The agent, or in a trial also the grader.
--   skills: The skills that it was given at this turn.
--   shown: What it was shown, without the beginning that it shares with the last turn. An erased part reads
--     (text erased). It is NULL if it saw only the task.
--   continues: Whether such a beginning was left out.
--   reply: What it replied.
--   errors: For a process, its standard error.
--   status: For a process, how it ended.
CREATE VIEW turns AS
WITH turns AS (FROM cache.turns WHERE {shown}),
prompts AS (
    SELECT position, turn, string_agg(fresh.or_erased(content), '' ORDER BY place) AS shown
    FROM (SELECT position, turn, unnest(shown) AS digest, generate_subscripts(shown, 1) AS place FROM turns)
    LEFT JOIN fresh.said USING (digest)
    GROUP BY ALL
)
SELECT turns.* REPLACE (prompts.shown AS shown, replies.content AS reply, stderr.content AS errors)
FROM turns
LEFT JOIN prompts USING (position, turn)
LEFT JOIN fresh.said replies ON replies.digest = reply
LEFT JOIN fresh.said stderr ON stderr.digest = errors
ORDER BY position, turn;

-- One row per reflection that proposed a skill or failed. One reply may give several skills, and fail in part.
--   author: The reflector's name.
--   episodes: The episodes that it read.
--   shown, reply: The reflector's prompt, and its reply.
--   skills: The skills that it proposed, whether or not they were admitted.
--   problem: Why all or part of the reply could not be used, if so.
--   error_turn: The turn at which it placed the episode's first error.
CREATE VIEW reflections AS
SELECT step, author, episodes, prompts.content AS shown, replies.content AS reply,
    coalesce(list(skill ORDER BY position) FILTER (skill IS NOT NULL), []) AS skills,
    string_agg(fresh.or_erased(problems.content), ' ' ORDER BY position) FILTER (problem IS NOT NULL) AS problem,
    min(error_turn) AS error_turn, min(position) AS position, attempt, set_aside
FROM (FROM cache.reflections WHERE {shown}) reflections
LEFT JOIN fresh.said prompts ON prompts.digest = shown
LEFT JOIN fresh.said replies ON replies.digest = reply
LEFT JOIN fresh.said problems ON problems.digest = problem
GROUP BY ALL
ORDER BY position;
