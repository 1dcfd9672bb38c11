/* server/plugin/limiter.h - what the limiter asks of the queue process where Redis has no counts.
 */
#ifndef GODWIT_SERVER_PLUGIN_LIMITER_H
#define GODWIT_SERVER_PLUGIN_LIMITER_H

/* Its parameters map keys to amounts. It adds all of them and answers 200, or adds none and answers
 * 429 with a key that has no room. */
#define LIMITER_METHOD "limiter.add"
enum { LIMITER_FULL = 429 };

#endif
