# A site with one action for each thing that a render may do. It runs on any version of Rails that the agent fits.
require "logger"
require "rails"
require "active_record/railtie"
require "action_controller/railtie"
require "action_view/railtie"
require "unstale"

class Site < Rails::Application
  config.root = __dir__
  config.load_defaults Rails.version.to_f
  config.eager_load = false
  config.cache_classes = true
  config.secret_key_base = "the tests' own"
  config.logger = ActiveSupport::TaggedLogging.new(Logger.new(ENV.fetch("SITE_LOG", File::NULL)))
  config.log_tags = [:request_id]
  config.cache_store = :memory_store
  config.session_store ENV.fetch("SESSION_STORE", "cookie_store").to_sym, key: "_site_session"
  config.content_security_policy_nonce_generator = ->(_) { SecureRandom.base64(16) }
end

# Stands for a hook that a new version of Rails has moved.
Unstale::Fill.const_get(ENV["WITHOUT"]).define_singleton_method(:install) { nil } if ENV["WITHOUT"]

Site.initialize!
require_relative "pages"

Site.routes.draw do
  get "/streams/:id", to: "streams#show"
  get "/modern/:id", to: "modern#form"
  PagesController.action_methods.each { |name| match "/#{name}(/:id)", to: "pages##{name}", via: %i[get post] }
end

# Outside Rails, where a site may well check a cookie.
class Gate
  def initialize(app)
    @app = app
  end

  def call(env)
    Rack::Request.new(env).cookies["gate"] if env["PATH_INFO"].start_with?("/title/7")
    @app.call(env)
  end
end

use Gate
run Rails.application
