// An alias would rename Express's folder, by which the agent knows it.
module.exports = require("express");
