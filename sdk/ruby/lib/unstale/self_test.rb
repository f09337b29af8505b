# frozen_string_literal: true

module Unstale
  # Tests the hooks that tell visitors apart, as the application starts. If one did not work, a signed-in visitor could
  # get a guest's page.
  module SelfTest
    # What a site may do with its request, and what the render must then have noted.
    CHECKS = {
      "a header" => [->(request) { request.user_agent }, { headers: ["user-agent"] }],
      "a copy's header" => [->(request) { {}.merge(request.env) }, { headers: ["*"] }],
      "a cookie" => [->(request) { request.cookie_jar[:a] }, { cookies: ["a"] }],
      "a cookie in Rack" => [->(request) { request.cookies["a"] }, { cookies: ["a"] }],
      "a parameter" => [->(request) { request.params[:a] }, { parameters: ["*"] }],
      "the address" => [->(request) { request.remote_ip }, { address: true }],
      "the session" => [->(request) { request.session[:a] }, { needs_fill: true }]
    }.freeze

    def self.run
      missed, = CHECKS.find { |_, (action, expected)| report_after(action).slice(*expected.keys) != expected }
      Renders.unfit = "the agent cannot see a lookup of #{missed}" if missed
    end

    def self.report_after(action)
      Renders.start(render = Render.new("/"))
      env = Request::Env.watch(Rack::MockRequest.env_for("/").merge(Rails.application.env_config), render)
      site = lambda do |own|
        action.call(ActionDispatch::Request.new(own))
        [200, {}, []]
      end
      Renders.as(render) { ActionDispatch::Session::CookieStore.new(site, key: "self_test").call(env) }
      render.report
    ensure
      Renders.finish(render)
    end
  end
end
