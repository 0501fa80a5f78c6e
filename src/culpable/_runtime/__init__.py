"""Living in the application's process: sync and async, forks, settings, plugins and the log."""
