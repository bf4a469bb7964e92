package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// secretPrompt returns a function that asks a question on the terminal and hides the answer, or nil without a terminal.
func secretPrompt(cmd *cobra.Command) func(question string) (string, error) {
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		return nil
	}
	fd := int(in.Fd()) // The reader below may outlive the file.
	return func(question string) (string, error) {
		state, err := term.GetState(fd)
		if err != nil {
			return "", err
		}
		fmt.Fprint(cmd.ErrOrStderr(), question)
		defer fmt.Fprintln(cmd.ErrOrStderr())
		var answer []byte
		done := make(chan error, 1)
		go func() {
			var err error
			answer, err = term.ReadPassword(fd)
			done <- err
		}()
		select {
		case err := <-done:
			return string(answer), err
		case <-cmd.Context().Done(): // Ctrl-C must not leave the terminal without echo.
			return "", errors.Join(cmd.Context().Err(), term.Restore(fd, state))
		}
	}
}
