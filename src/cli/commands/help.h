/* help.h: the help, from the tables of commands and flags. */
#pragma once
#include "cli/commands/commands.h"

void help_print_commands(FILE *out);
/* The common flags, or with `shows_all` every flag, name and variable. */
void help_print_flags(const command *c, bool shows_all, FILE *out);
