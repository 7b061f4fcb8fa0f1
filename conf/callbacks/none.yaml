# No Lightning callbacks besides those that every trial has.
{}
