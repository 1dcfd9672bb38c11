/* server/ctl/completion.h - tells a shell what may come next on a command line. */
#ifndef GODWIT_SERVER_CTL_COMPLETION_H
#define GODWIT_SERVER_CTL_COMPLETION_H

/* `words` are those before the one being typed, less the program's name, and end with NULL. Prints
 * a candidate on each line; or only FILE or DIR, which the shell completes itself. */
void complete(char **words);

#endif
