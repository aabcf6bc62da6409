"""Who may come in over HTTP: keys, sign-in links and sessions, and OAuth."""
