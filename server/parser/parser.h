/* server/parser/parser.h - the process that reads reports, which anyone may have written. It serves
 * one listener as in server/ipc/report_calls.h, holds no secret, and can open nothing. */
#ifndef GODWIT_SERVER_PARSER_PARSER_H
#define GODWIT_SERVER_PARSER_PARSER_H

#include "server/ipc/setup.h"

role_main_fn parser_main;

#endif
